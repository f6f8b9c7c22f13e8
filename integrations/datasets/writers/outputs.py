"""The files of a dataset, which are written as drafts and take their places together."""

import glob
import mimetypes
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from envhub.agents.prompting.play_settings import PlaySettings, dataset_settings_path
from envhub.agents.records.codec import Json
from envhub.errors import ConfigError, DataError
from envhub.images import Image
from envhub.integrations.datasets.images import shrunk, verified_image
from envhub.integrations.datasets.message_json import Locate
from envhub.integrations.datasets.readers.chats import HELD_OUT_OF, metadata_of
from envhub.integrations.datasets.readers.inputs import STATS_NAME
from envhub.integrations.datasets.readers.lines import read_lines
from envhub.integrations.datasets.settings import BuildSettings
from envhub.integrations.exports.lines import encode_line
from envhub.io.files import clean_up_drafts, staged, write_text

_IMAGE_NAME = re.compile(r"[0-9a-f]{32}\.\w+")


def validation_file(output: Path) -> Path:
    """`NAME.val.jsonl` for `NAME.jsonl`."""
    return output.with_suffix(f".val{output.suffix}")


@dataclass
class Drafts:
    """A dataset while it is written.

    Attributes:
        name: The output's name. Validation rows carry it, so that a later build recognizes them.
        images: The draft of the images' folder, which will be called `images_name`.
        notes: Remarks on the files that already existed.
        played: How its episodes were played, if that is known.
    """

    settings: BuildSettings
    name: str
    train: BinaryIO
    val: BinaryIO | None
    stats: Path
    images: Path | None
    images_name: str
    notes: list[str]
    played: PlaySettings | None = None

    def write(self, row: Json, is_val: bool, source: str) -> None:
        row = row | {"metadata": row["metadata"] | {HELD_OUT_OF: self.name if is_val else ""}}
        line = encode_line(row, source, "store its images by path, or smaller")
        file = self.val if is_val and self.val else self.train
        file.write(line)

    def locator(self, source: str) -> Locate:
        """A function that stores each of an episode's images once, and returns its URL or path."""
        return cache(partial(self._locate, source))

    def _locate(self, source: str, image: Image) -> str:
        try:
            image = shrunk(image, self.settings.max_image_side, self.settings.jpeg_quality)
            verified_image(image.data)  # as the dataset's reader will
        except DataError as error:
            raise DataError(f"{source}: {error}") from error
        if self.images is None:
            return image.data_url
        name = image.digest[:32] + (mimetypes.guess_extension(image.media_type) or ".img")
        path = self.images / name
        if not path.exists():
            path.write_bytes(image.data)
        return f"{self.images_name}/{name}"


@contextmanager
def drafted(output: Path, settings: BuildSettings) -> Iterator[Drafts]:
    """Drafts of a dataset's files, which replace the real ones only if the block succeeds."""
    val = validation_file(output)
    images = output.with_suffix(".images")
    by_path = settings.image_format == "path"
    stats = output.with_name(STATS_NAME)
    for path in (output, val, stats):
        if path.is_dir():
            raise ConfigError(f"{path} is a folder: write to another file")
    if by_path and images.exists() and not _is_image_folder(images):
        raise ConfigError(f"{images} would be replaced, but no build wrote it: use another name")
    is_foreign = val.exists() and not _is_held_out_of(val, output)
    if is_foreign and settings.val_fraction:
        raise ConfigError(
            f"{val} would be replaced, and no build of {output.name} wrote all of it: move it "
            "away, or use another name"
        )
    kept = f"{val} stays, as no build of {output.name} wrote all of it. Training validates on it"
    notes = [kept] if is_foreign else []
    with ExitStack() as stack:

        def draft(path: Path) -> Path:
            if path != stats:  # which another build in this folder may be writing
                clean_up_drafts(path.parent, glob.escape(path.name))
            return stack.enter_context(staged(path))

        stats_draft = draft(stats)
        train_draft = draft(output)
        val_draft = draft(val) if settings.val_fraction else None
        images_draft = draft(images) if by_path else None
        if images_draft:
            images_draft.mkdir()
        # Opened last and so closed first: a full disk shows before any file is replaced.
        train = stack.enter_context(train_draft.open("wb"))
        held_out = stack.enter_context(val_draft.open("wb")) if val_draft else None
        drafts = Drafts(
            settings, output.name, train, held_out, stats_draft, images_draft, images.name, notes
        )
        yield drafts
    if drafts.played:
        write_text(dataset_settings_path(output), drafts.played.to_json(indent=2) + "\n")
    else:
        dataset_settings_path(output).unlink(missing_ok=True)
    if not (settings.val_fraction or is_foreign):
        val.unlink(missing_ok=True)  # its tasks are in the training file now


def _is_image_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    return all(_IMAGE_NAME.fullmatch(f.name) or f.name.startswith(".") for f in path.iterdir())


def _is_held_out_of(val: Path, output: Path) -> bool:
    try:
        rows = (line.row() for line in read_lines(val))
        return all(metadata_of(row).get(HELD_OUT_OF) == output.name for row in rows)
    except DataError:
        return False
