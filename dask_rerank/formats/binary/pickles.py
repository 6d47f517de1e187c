"""Pickles are never loaded, since loading one runs whatever code it holds."""

from dataclasses import dataclass
from typing import NoReturn

from dask_rerank.errors import InputError
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import Source

_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt")
SUFFIXES = (*_TORCH_SUFFIXES, ".pkl", ".pickle", ".joblib")


def refuse_pickle(file: File, *, is_torch: bool = False) -> NoReturn:
    if is_torch or file.suffix in _TORCH_SUFFIXES:
        load = f"torch.load({file.name!r}, 'cpu', weights_only=True).detach().float().numpy()"
    elif file.suffix == ".joblib":
        load = f"joblib.load({file.name!r})"
    else:
        load = f"pickle.load(open({file.name!r}, 'rb'))"
    _refuse(f"{file.name} is a pickle", load)


@dataclass(frozen=True)
class Unread:
    name: str
    file: File

    def __getitem__(self, rows: slice) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        key = self.name.removeprefix(self.file.name)[1:]
        load = f"numpy.load({self.file.name!r}, allow_pickle=True)" + f"[{key!r}]" * bool(key)
        _refuse(f"{self.name} holds pickled objects", f"{load}.tolist()")


def unread_objects(name: str, shape: tuple[int, ...], file: File) -> Source:
    """An array of objects, which is refused only if it is chosen."""
    return Source.in_rows(name, Unread(name, file), shape, object, file.place)


def _refuse(finding: str, load: str) -> NoReturn:
    raise InputError(
        f"{finding}, and loading a pickle can run code; if you trust it, convert it in Python: "
        f"numpy.save('converted.npy', {load})"
    )
