"""Downloading the official files and preparing them: `envhub data webshop`."""

from collections.abc import Sequence
from pathlib import Path

from envhub.envs.webshop.content.official import (
    ATTRIBUTE_FILES,
    HUMAN_FILE,
    PRODUCT_FILES,
    OfficialFiles,
    Size,
)
from envhub.envs.webshop.text.nouns import NOUNS_FILE, NounTagger
from envhub.io.download import RemoteFile, download

# The authors' Google Drive links no longer serve scripts. The checksums make any mirror safe.
MIRRORS = (
    "https://huggingface.co/datasets/YWZBrandon/webshop-data/resolve/"
    "ce990fff5aee388db2706f07820c578ab68e0453",
    "https://huggingface.co/datasets/HongbangYuan/webshop/resolve/"
    "0129d4a81dbdb827e76afd20a1e2c38b61098613",
)

FILES = {
    name: RemoteFile(name, size, sha256)
    for name, size, sha256 in (
        (
            PRODUCT_FILES["small"],
            4_467_013,
            "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
        ),
        (
            ATTRIBUTE_FILES["small"],
            147_099,
            "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
        ),
        (
            PRODUCT_FILES["full"],
            5_479_720_229,
            "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
        ),
        (
            ATTRIBUTE_FILES["full"],
            186_295_270,
            "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
        ),
        (
            HUMAN_FILE,
            5_137_548,
            "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
        ),
    )
}


def fetch(folder: Path, size: Size, mirrors: Sequence[str] = MIRRORS) -> None:
    """Download whichever files of this catalog `folder` lacks, and verify those it has."""
    for name in (ATTRIBUTE_FILES[size], HUMAN_FILE, PRODUCT_FILES[size]):
        download(FILES[name], mirrors, folder)


def tag_titles(folder: Path, tagger: NounTagger) -> None:
    """Write `title_nouns.json` for every catalog in `folder`, since they share that file."""
    OfficialFiles.find(folder)  # raises if there is no catalog
    titles = {
        item["asin"]: item["name"]
        for size, name in PRODUCT_FILES.items()
        if (folder / name).is_file()
        for _, item in OfficialFiles.find(folder, size).items()
    }
    tagger.write_table(((title, asin) for asin, title in titles.items()), folder / NOUNS_FILE)
