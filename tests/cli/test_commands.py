import csv
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from absl import flags

import ca_keras as ca
from ca_keras.cli import help_page, main, spreadsheets
from ca_keras.training.settings import Settings
from tests import helpers, public_api
from tests.helpers import cli


@pytest.mark.slow
def test_the_main_job(photos, tmp_path):
    run, model, served = f"--run={tmp_path}/run", tmp_path / "model.keras", tmp_path / "served"
    (tmp_path / "flags").write_text("\n".join(helpers.as_flags(helpers.QUICK)))
    train = ["train", f"--data={photos}", run, f"--flagfile={tmp_path}/flags"]
    trained = cli(*train)
    assert trained["iterations"] == 12
    assert trained["tasks_per_second"] > 0
    assert cli(*train) == trained
    assert cli("evaluate", run, "--episodes=6", f"--data={photos}/c1")["accuracy"] > 0.6
    assert cli("report", run)["report"].endswith("report.html")
    assert cli("adapt", run, f"--support={photos}/c5", f"--model={model}")["classes"][0] == "k15"

    photo = photos / "c5" / "k16" / "96.png"
    process = helpers.python(
        "-m", "ca_keras", "predict", f"--model={model}", photo, "absent.png", "--json"
    )
    output, errors = process.communicate()
    found, absent = json.loads(output)["predictions"]
    assert (helpers.messages(errors), found["labels"][0], absent["valid"]) == ([], "k16", False)

    assert cli("export", f"--model={model}", f"--to={served}", "--top_k=2")["version"] == 1
    assert cli("verify", f"--model={served}", photo)["ok"]
    (again,) = cli("predict", f"--model={served}", photo)["predictions"]
    assert again["scores"] == pytest.approx(found["scores"][:2], abs=1e-4)


def test_a_table_from_training_to_prediction(table, tmp_path):
    run, model = f"--run={tmp_path}/run", f"--model={tmp_path}/model.keras"
    data = [f"--data={table}", "--target=effort", "--context=person"]
    cli("train", *data, run, "--iterations=300", "--learner=reptile", "--execution=graph")
    assert cli("evaluate", run, "--episodes=16")["mse"] < 3
    (tmp_path / "few.csv").write_text("slope,speed,effort\n0,0,13\n1,1,17\n2,2,21\n0,2,19\n")
    (tmp_path / "new.csv").write_text("Slope;Speed\n0;0,5\n0;1,5\n")
    cli("adapt", run, f"--support={tmp_path}/few.csv", model)
    slow, fast = (
        row["value"][0] for row in cli("predict", model, tmp_path / "new.csv")["predictions"]
    )
    assert fast - slow == pytest.approx(3, abs=1.5)


def test_a_catalogue(photos, tmp_path):
    helpers.backbone().save(tmp_path / "own.keras")
    where, own = f"--catalog={tmp_path}/shop", f"--backbone={tmp_path}/own.keras"
    assert cli("catalog", "build", f"--data={photos}/c0", where, own)["products"] == 3
    assert cli("catalog", "add", f"--data={photos}/c1", where)["products"] == 6
    assert cli("catalog", "remove", where, "k0", f"--photo={photos}/c0/k1/6.png")["photos"] == 29
    assert cli("catalog", "refit", where)["products"] == 5
    assert cli("catalog", "list", where, "--photos")["names"] == ["k1", "k2", "k3", "k4", "k5"]
    unseen = helpers.write_folder(helpers.patterns(noise=11), tmp_path / "unseen")
    found = cli("catalog", "evaluate", where, f"--data={unseen}/c1")
    keys = "accuracy", "shortlist_recall", "baseline_classifier", "baseline_embeddings"
    assert [found[key] for key in keys] == [1, 1, 1, 1]
    assert cli("predict", f"--model={tmp_path}/shop", photos / "c1" / "k3")["predictions"][0][
        "known"
    ]


def test_a_csv_keeps_labels_as_text_and_gives_reasons(predictor, photos, tmp_path):
    ca.Predictor(predictor.network, ["=1+1", "Mar-1", "tea"], True).save(tmp_path / "m.keras")
    (tmp_path / "list.csv").write_text(f"Path\nabsent.png\n{photos}/c0/k0/0.png\n")
    flags = f"--model={tmp_path}/m.keras", f"--csv={tmp_path}/out.csv"
    assert cli("predict", *flags, tmp_path / "list.csv")["invalid"] == 1
    absent, row = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (absent["valid"], absent["error"]) == ("False", "No such file or directory")
    assert {row[f"label_{rank}"] for rank in (1, 2, 3)} == {"'=1+1", "'Mar-1", "tea"}


def test_what_a_spreadsheet_would_change_is_marked_as_text():
    values = ["$5", "(5)", "Mar-1", "TRUE", "false", "007", "1e5", ".5", "5%", "€ 5", "R$ 5", "1/2"]
    values += ["SEPT2", "March 2020", "#N/A", " 12", "12:30", "=A1", "+x", "-x", "@x", "\tx", "'x"]
    assert [spreadsheets.as_text(value) for value in values] == [f"'{value}" for value in values]
    words = ["tea", "k16", "marker1", "March", "decaf 2", "true blue", "(tea)", "茶", ""]
    assert [spreadsheets.as_text(word) for word in words] == words
    assert [spreadsheets.as_text(name, True) for name in ("1.png", "=.png")] == ["1.png", "'=.png"]


def test_predict_names_what_it_passes_over(photos, tmp_path, caplog):
    folder = shutil.copytree(photos / "c0" / "k0", tmp_path / "new")
    (folder / "notes.docx").write_text("Not a photo.")
    found = cli("predict", f"--model={helpers.STORED}/predictor.keras", folder)
    assert (len(found["predictions"]), found["invalid"]) == (6, 0)
    assert "notes.docx" in caplog.text


def test_adapt_names_another_target_and_several_people(table, regression, tmp_path, caplog, capsys):
    adapt = ["adapt", f"--run={regression.path}", f"--model={tmp_path}/m.keras"]
    header, *rows = table.read_text().splitlines()
    for name, chosen in {"one": rows[:20], "three": rows[:60]}.items():
        lines = [f"{header},pulse", *(f"{row},{60 + i % 7}" for i, row in enumerate(chosen))]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    assert main.run([*adapt, f"--support={tmp_path}/one.csv", "--target=pulse"]) == 1
    assert "predicts effort, not pulse. Pass --target=effort" in capsys.readouterr().err
    cli(*adapt, f"--support={tmp_path}/one.csv", "--target=effort")
    assert "mixture" not in caplog.text
    cli(*adapt, f"--support={tmp_path}/three.csv")
    assert "3 tasks (p0, p1, p2)" in caplog.text


def test_a_data_frame_is_predicted_by_its_columns_names(regressor):
    frame = pd.DataFrame({"slope": [0.0, 2.0], "id": [7, 8], "speed": [1.0, 0.5]})
    assert ca.predict(regressor, frame) == ca.predict(regressor, np.float32([[1, 0], [0.5, 2]]))
    with pytest.raises(ca.InputError, match=r"lacks the input column.*speed"):
        ca.predict(regressor, frame.drop(columns="speed"))


def test_inspect(photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "data")
    (folder / "c0" / "k0" / "bad.png").write_text("junk")
    shutil.copy(folder / "c0" / "k0" / "0.png", folder / "c0" / "k0" / "0 copy.png")
    found = cli("inspect", f"--data={folder}", "--ways=3", f"--picture={tmp_path}/episode.png")
    assert found["classes"]["c0/k0"] == 8
    assert "bad.png" in found["problems"][0]
    assert "0 copy.png" in found["problems"][1]
    assert [len(part["contexts"]) for part in found["split"].values()] == [4, 1, 1]
    assert (tmp_path / "episode.png").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "Unknown command"),
        ("train --data={photos}", "--run is required"),
        ("train --data={photos} --run={new} --wasy=3", "ways"),
        ("train --data={photos} --run={new} --ways=0", "ways must be at least"),
        ("train --data={photos} --run={new} --shots=9", "c0/k0 has 6"),
        ("train --data={photos}/c0 --run={new}", "3 classes"),
        ("train --data={new} --run={new}", "does not exist"),
        ("train --data={photos} --run={new} --strategy=multi_worker", "TF_CONFIG"),
        ("compare --data={photos}/c0 --run={new}", "needs context labels"),
        ("evaluate --run={photos}", "not a run"),
        ("adapt --run={run} --support={photos}/c0 --model={new}.h5", ".keras"),
        ("predict --model={run} {photos}", "make a predictor with adapt"),
        ("verify --model={photos}", "not an export"),
        ("catalog list --catalog={photos}", "not a catalogue"),
    ],
)
def test_a_mistake_gets_two_lines_at_most(line, cause, photos, run, tmp_path, capsys):
    assert main.run(line.format(photos=photos, run=run.path, new=tmp_path / "new").split())
    output, errors = capsys.readouterr()
    assert cause in errors
    assert (output, list(tmp_path.iterdir())) == ("", [])
    assert len(helpers.messages(errors)) <= 2


@pytest.mark.parametrize("command", main.COMMANDS)
def test_help_shows_only_the_commands_own_flags(command, capsys):
    assert main.run([*command.split(), "--help"]) == 0
    text = capsys.readouterr().out
    listed = re.findall(r"^  (--\w+)", text, re.MULTILINE)
    assert sorted(listed) == sorted(["--json", *public_api.flags_of(command)])
    assert ("--learner" in text) == (command in ("train", "compare", "inspect"))


def test_help_puts_the_essential_flags_first_and_shows_defaults():
    values = flags.FlagValues()
    main.command_named("train").define(values)
    flags.DEFINE_integer("unlisted", 0, "A new flag.", flag_values=values)
    first, *_, last = help_page.describe_flags("train", values).split("\n\n")
    essential = re.findall(r"^  --(\w+)", first, re.MULTILINE)
    assert essential[:3] == ["data", "run", "backbone"] and len(essential) < 10
    assert f"Default: {Settings.iterations}, or what suits the data" in " ".join(first.split())
    assert last.endswith("A new flag. Default: 0.")
