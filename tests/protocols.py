"""Each protocol as a plain loop over one whole ranking. None means that it is left out."""

from math import log2


def average_precision(hits):
    precisions = [sum(hits[: place + 1]) / (place + 1) for place, hit in enumerate(hits) if hit]
    return sum(precisions) / len(precisions) if precisions else None


def princeton(hits):
    size = sum(hits)
    if size + 1 <= 2:
        return dict.fromkeys(("nn", "first-tier", "second-tier", "e-measure", "dcg"))
    precision, recall = sum(hits[:32]) / 32, sum(hits[:32]) / size

    def gain(found):
        return found[0] + sum(hit / log2(rank) for rank, hit in enumerate(found[1:], 2))

    return {
        "nn": hits[0],
        "first-tier": sum(hits[:size]) / size,
        "second-tier": sum(hits[: 2 * size]) / size,
        "e-measure": 2 / (1 / precision + 1 / recall) if recall else 0,
        "dcg": gain(hits) / gain([1] * size),
    }


def oxford(ranking, positives, junk):
    """The area under the precision-recall curve, a trapezoid for each result."""
    if not positives:
        return None
    area, found, last_recall, last_precision = 0, 0, 0, 1
    for seen, item in enumerate((item for item in ranking if item not in junk), 1):
        found += item in positives
        recall, precision = found / len(positives), found / seen
        area += (recall - last_recall) * (last_precision + precision) / 2
        last_recall, last_precision = recall, precision
    return area


def revisited(ranking, easy, hard, junk):
    return {
        "map-easy": oxford(ranking, easy, hard | junk),
        "map-medium": oxford(ranking, easy | hard, junk),
        "map-hard": oxford(ranking, hard, easy | junk),
    }


def reid(ranking, person, camera, people, cameras):
    kept = [i for i in ranking if people[i] != -1 and (people[i], cameras[i]) != (person, camera)]
    hits = [bool(people[i] == person) for i in kept]
    matched = {f"cmc@{n}": any(hits[:n]) if any(hits) else None for n in (1, 5, 10)}
    return {"map": average_precision(hits), **matched}
