"""Reading the files in deploy/."""

import re
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


def containers():
    """Every container of the manifests, by its name."""
    [job], [cron] = manifests("daskjob.yaml"), manifests("cronjob.yaml")
    cluster = job["spec"]["cluster"]["spec"]
    template = cron["spec"]["jobTemplate"]["spec"]["template"]
    pods = (job["spec"]["job"], cluster["scheduler"], cluster["worker"], template)
    return {found["name"]: found for pod in pods for found in pod["spec"]["containers"]}


def command_of(name, variables, replacements):
    """A container's command, with $(VARIABLES) expanded as the kubelet does."""
    container = containers()[name]
    text = "\n".join(container["command"] + container.get("args", []))
    for example, real in replacements.items():
        text = text.replace(example, str(real))
    return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text).split("\n")
