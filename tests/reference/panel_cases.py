"""The stored output of panel.R."""

import json
from pathlib import Path

PANEL = json.loads(Path(__file__).with_name("panel.json").read_text())
