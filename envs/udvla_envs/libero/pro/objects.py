"""The recoloured and resized objects of the Object variant. Each behaves as one of LIBERO's own."""

from typing import Any

from libero.libero.envs.base_object import OBJECTS_DICT, VISUAL_CHANGE_OBJECTS_DICT

_ORIGINALS = {
    "bigger_akita_black_bowl": "akita_black_bowl",
    "bigger_alphabet_soup": "alphabet_soup",
    "black_bowl": "akita_black_bowl",
    "blue_ketchup": "tomato_sauce",  # It is placed as the cans are, and not as the red ketchup.
    "brown_rack": "wine_rack",
    "green_bbq_sauce": "bbq_sauce",
    "green_butter": "butter",
    "green_chocolate_pudding": "chocolate_pudding",
    "red_basket": "basket",
    "red_cream_cheese": "cream_cheese",
    "red_salad_dressing": "salad_dressing",
    "white_bottle": "wine_bottle",
    "yellow_cabinet": "wooden_cabinet",
    "yellow_milk": "tomato_sauce",
    "yellow_moka_pot": "moka_pot",
    "yellow_plate": "plate",
    "yellow_stove": "flat_stove",
    "yellow_tomato_sauce": "tomato_sauce",
}


def register_objects() -> None:
    for category, original in _ORIGINALS.items():
        OBJECTS_DICT[category] = _with_other_model(OBJECTS_DICT[original], category)
        if original in VISUAL_CHANGE_OBJECTS_DICT:
            VISUAL_CHANGE_OBJECTS_DICT[category] = OBJECTS_DICT[category]


def _with_other_model(original: Any, category: str) -> type:
    class Variant(original):
        def __init__(self, name: str = category, **options: Any) -> None:
            super().__init__(name=name, obj_name=category, **options)
            self.category_name = category

    return Variant
