"""Maps pressed keyboard keys to a discrete action."""

import re
from collections.abc import Sequence, Set

DIRECTION_KEYS = {name: name.lower() for name in ("UP", "DOWN", "LEFT", "RIGHT")}
BUTTON_KEYS = DIRECTION_KEYS | {"FIRE": "space", "BUTTON": "space", "START": "return", "SELECT": "tab", "MODE": "tab"}
BUTTON_KEYS |= {"A": "z", "B": "x", "C": "c", "X": "a", "Y": "s", "Z": "d", "L": "q", "R": "w", "I": "z", "II": "x"}
FALLBACK_KEYS = "0123456789abcdefghijklmnopqrstuvwxyz"


class Keyboard:
    """Binds actions named after console buttons through `BUTTON_KEYS`, and other actions to `FALLBACK_KEYS`."""

    def __init__(self, action_names: Sequence[str]) -> None:
        button_sets = [set(re.findall(r"UP|DOWN|LEFT|RIGHT|[^+]+", name)) - {"NOOP"} for name in action_names]
        if all(buttons <= BUTTON_KEYS.keys() for buttons in button_sets):
            self._keys_by_action = [{BUTTON_KEYS[button] for button in buttons} for buttons in button_sets]
            self._default_action = next(
                (action_names.index(name) for name in ("NOOP", "DOWN") if name in action_names), 0
            )
            self.key_bindings = {
                BUTTON_KEYS[button]: button
                for button in BUTTON_KEYS
                if any(button in buttons for buttons in button_sets)
            }
        else:
            self._default_action = 0
            self.key_bindings = dict(zip(FALLBACK_KEYS, action_names, strict=False))
            self._keys_by_action = [{key} for key in self.key_bindings]

    def select_action(self, pressed_keys: Set[str]) -> int:
        """Returns the action bound to the largest subset of `pressed_keys`, or the default action if there is none."""
        candidates = [action for action, keys in enumerate(self._keys_by_action) if keys <= pressed_keys]
        return max(candidates, key=lambda action: len(self._keys_by_action[action]), default=self._default_action)
