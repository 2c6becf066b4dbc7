"""Sends photos over REST: python rest_request.py http://localhost:8501/v1/models/model PHOTO..."""

import base64
import json
import sys
import urllib.request
from pathlib import Path

url, *photos = sys.argv[1:]
instances = [{"b64": base64.b64encode(Path(photo).read_bytes()).decode()} for photo in photos]
body = json.dumps({"instances": instances}).encode()
with urllib.request.urlopen(f"{url}:predict", body, timeout=60) as response:
    for photo, answer in zip(photos, json.load(response)["predictions"], strict=True):
        print(photo, answer)
