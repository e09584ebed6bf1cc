"""One hash for a controller, so that a report and exported C can be matched."""

import hashlib
import json
from typing import Any

from ..files import encode
from ..model.controller import Controller


def fingerprint(controller: Controller) -> str:
    """SHA-256 of the problem and the law. The critic and the history do not change what runs, and are left out."""
    arrays: dict[str, Any] = {}
    content = encode((controller.problem, controller.law), arrays)
    return hashlib.sha256(json.dumps([content, [array.tolist() for array in arrays.values()]]).encode()).hexdigest()
