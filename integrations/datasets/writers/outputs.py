"""The files of a dataset, which are written as drafts and take their places together."""

import glob
import mimetypes
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from envhub.agents.prompting.play_settings import PlaySettings, dataset_settings_path
from envhub.agents.records.codec import Json
from envhub.errors import ConfigError, DataError
from envhub.images import Image
from envhub.integrations.datasets.images import shrunk, verified_image
from envhub.integrations.datasets.message_json import Locate
from envhub.integrations.datasets.readers.chats import HELD_OUT_OF
from envhub.integrations.datasets.readers.dialects.rows import metadata_of
from envhub.integrations.datasets.readers.inputs import STATS_NAME
from envhub.integrations.datasets.readers.lines import read_lines
from envhub.integrations.datasets.settings import BuildSettings
from envhub.integrations.exports.lines import encode_line
from envhub.io.files import clean_up_drafts, staged, write_text

_IMAGE_NAME = re.compile(r"[0-9a-f]{32}\.\w+")


def validation_file(output: Path) -> Path:
    """`NAME.val.jsonl` for `NAME.jsonl`."""
    return output.with_suffix(f".val{output.suffix}")


class Drafts:
    """A dataset while it is written. Its files take their places when `stack` closes.

    Attributes:
        stats: The draft of the statistics' file.
        notes: Remarks on the files that already existed.
        played: How its episodes were played, if that is known.
    """

    def __init__(self, output: Path, settings: BuildSettings, stack: ExitStack) -> None:
        def draft(path: Path) -> Path:
            clean_up_drafts(path.parent, glob.escape(path.name))
            return stack.enter_context(staged(path))

        self._output = output
        self._settings = settings
        self.notes = list[str]()
        self.played: PlaySettings | None = None
        # Other drafts of this file stay, since another build in the folder may be writing one.
        self.stats = stack.enter_context(staged(output.with_name(STATS_NAME)))
        train = draft(output)
        val = draft(validation_file(output)) if settings.val_fraction else None
        self._images = draft(_image_folder(output)) if settings.image_format == "path" else None
        if self._images:
            self._images.mkdir()
        # Opened last and so closed first: a full disk shows before any file is replaced.
        self._train = stack.enter_context(train.open("wb"))
        self._val = stack.enter_context(val.open("wb")) if val else self._train

    def write(self, row: Json, is_val: bool, source: str) -> None:
        """Add a row. A validation row names the output, so that a later build recognizes it."""
        row["metadata"][HELD_OUT_OF] = self._output.name if is_val else ""
        file = self._val if is_val else self._train
        file.write(encode_line(row, source, "store its images by path, or smaller"))

    def locator(self, source: str) -> Locate:
        """A function that stores each of an episode's images once, and returns its URL or path."""
        return cache(partial(self._locate, source))

    def _locate(self, source: str, image: Image) -> str:
        try:
            image = shrunk(image, self._settings.max_image_side, self._settings.jpeg_quality)
            verified_image(image.data)  # as the dataset's reader will
        except DataError as error:
            raise DataError(f"{source}: {error}") from error
        if self._images is None:
            return image.data_url
        name = image.digest[:32] + (mimetypes.guess_extension(image.media_type) or ".img")
        path = self._images / name
        if not path.exists():
            path.write_bytes(image.data)
        return f"{_image_folder(self._output).name}/{name}"


@contextmanager
def drafted(output: Path, settings: BuildSettings) -> Iterator[Drafts]:
    """Drafts of a dataset's files, which replace the real ones only if the block succeeds."""
    val = validation_file(output)
    images = _image_folder(output)
    for path in (output, val, output.with_name(STATS_NAME)):
        if path.is_dir():
            raise ConfigError(f"{path} is a folder: write to another file")
    if settings.image_format == "path" and images.exists() and not _holds_built_images(images):
        raise ConfigError(f"{images} would be replaced, but no build wrote it: use another name")
    is_foreign = val.exists() and not _is_held_out_of(val, output)
    if is_foreign and settings.val_fraction:
        raise ConfigError(
            f"{val} would be replaced, and no build of {output.name} wrote all of it: move it "
            "away, or use another name"
        )
    with ExitStack() as stack:
        drafts = Drafts(output, settings, stack)
        if is_foreign:
            kept = f"{val} stays, as no build of {output.name} wrote all of it"
            drafts.notes.append(f"{kept}. Training validates on it")
        yield drafts
    if drafts.played:
        write_text(dataset_settings_path(output), drafts.played.to_json(indent=2) + "\n")
    else:
        dataset_settings_path(output).unlink(missing_ok=True)
    if not (settings.val_fraction or is_foreign):
        val.unlink(missing_ok=True)  # its tasks are in the training file now


def _image_folder(output: Path) -> Path:
    return output.with_suffix(".images")


def _holds_built_images(path: Path) -> bool:
    if not path.is_dir():
        return False
    return all(_IMAGE_NAME.fullmatch(f.name) or f.name.startswith(".") for f in path.iterdir())


def _is_held_out_of(val: Path, output: Path) -> bool:
    try:
        rows = (line.row() for line in read_lines(val))
        return all(metadata_of(row).get(HELD_OUT_OF) == output.name for row in rows)
    except DataError:
        return False
