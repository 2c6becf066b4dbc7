"""Writes one small file of each stored format: python -m tests.stored.write tests/stored/vN"""

import json
import shutil
import sys
from pathlib import Path

import ca_keras as ca
from tests import helpers

folder = Path(sys.argv[1])
folder.mkdir()
examples, support = helpers.patterns(9, 2), helpers.patterns(3, 1)
settings = {**helpers.QUICK, "filters": 2, "iterations": 2, "context_weight": 0.1}
models = {
    name: ca.train(examples, folder / name, learner=name, **settings).adapt(support)
    for name in ("maml", "maml++", "reptile")
}
ca.compare(examples, folder / "comparison", seeds=1, episodes=2, **settings)
models["maml"].save(folder / "predictor.keras")
ca.export(models["maml"], folder / "export")
ca.Catalog.build(helpers.patterns(4, 8, noise=150), folder / "catalog", backbone=helpers.backbone())
models |= {name: folder / name for name in ("predictor.keras", "export", "catalog")}
queries = helpers.patterns(2, 1, noise=90)
answers = {name: [row["scores"] for row in ca.predict(m, queries)] for name, m in models.items()}
(folder / "answers.json").write_text(json.dumps(answers))
for logs in list(folder.rglob("logs")):  # Their names hold the machine's.
    shutil.rmtree(logs)
