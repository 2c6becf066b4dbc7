"""Writes a run of people and a calibrated predictor: python -m tests.stored.write_people FOLDER"""

import json
import shutil
import sys
from pathlib import Path

import ca_keras as ca
from tests import wearers

folder, everyone = Path(sys.argv[1]), wearers.examples(people=4, segments=4)
run = ca.train(everyone, folder / "run", **wearers.QUICK | {"filters": 2, "iterations": 2})
predictor = run.adapt(everyone.take(range(6)), keep_classes=True)
predictor.save(folder / "predictor.keras")
logits = predictor.network(everyone.inputs()[::16]).numpy().tolist()
rival = ca.evaluate(run, episodes=4).baselines["fine_tuned"].mean
(folder / "answers.json").write_text(json.dumps({"logits": logits, "fine_tuned": rival}))
shutil.rmtree(folder / "run" / "logs")  # Their names hold the machine's.
