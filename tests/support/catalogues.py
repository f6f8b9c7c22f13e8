"""Small catalogues in the official files' format."""

import json


def item(asin, name, options=None, **fields):
    return {
        "asin": asin,
        "name": name,
        "full_description": f"About {name}.",
        "small_description": ["First point", "Second point"],
        "pricing": "$12.50",
        "customization_options": {
            group: values and [{"value": value} for value in values]
            for group, values in (options or {}).items()
        }
        or "",
        "category": "fashion",
        "query": " Socks ",
        "product_category": "Clothing \u203a Feet \u203a Socks",
    } | fields


ITEMS = [
    item(
        "A1",
        "Warm Wool Socks",
        {"Size": ["S", " M/L "], "Color": ["Red", "Black2626"], "Fit": None},
    ),
    item("A2", "Thin Cotton Socks", pricing="$1,003.78 - $1,011.38", small_description="One point"),
    item("A3", "Desk Lamp", pricing="", category="garden", query="lamps", product_category="Home"),
]
DETAILS = {
    "A1": {
        "attributes": ["warm"],
        "instruction": "Find me socks",
        "instruction_attributes": ["warm"],
    },
    "A2": {"attributes": []},
}
HUMAN = {
    "A1": [
        {
            "instruction": "i want socks.",
            "instruction_attributes": ["warm"],
            "instruction_options": ["red"],
        },
        {"instruction": "no attributes", "instruction_attributes": [], "instruction_options": []},
    ]
}


def write_catalogue(folder, items=ITEMS, details=DETAILS, suffix="_1000", **others):
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        f"items_shuffle{suffix}": items,
        f"items_ins_v2{suffix}": details,
        "items_human_ins": HUMAN,
    }
    for name, content in (files | others).items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
