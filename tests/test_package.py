import os
import re
import shutil
import subprocess
import sys
import zipfile

from support import PROJECT, TINY, audio_of

import dcase_lgc
from dcase_lgc.config.loading import flatten, shipped_confs
from dcase_lgc.config.schema import PATH_KEYS, Config
from dcase_lgc.hooks.registry import BUILT_IN, hook_types

LAYERS = [
    {"process", "errors", "console", "files", "destinations", "plugins", "outdated", "config"},
    *({name} for name in ("data", "features", "networks", "evaluation", "hosts", "hooks", "inference", "training")),
    {"reports"},
    {"cli"},
]


def test_a_wheel_holds_every_module_conf_and_template(tmp_path):
    source = shutil.copytree(
        PROJECT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__", "*.egg-info", "build"),
    )
    build = ["wheel", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source]
    subprocess.run([sys.executable, "-m", "pip", *build], check=True)
    expected = {path.relative_to(source).as_posix() for path in (source / "dcase_lgc").rglob("*.*")}
    assert expected | {f"dcase_lgc/confs/{name}.yaml" for name in shipped_confs()} <= set(
        zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    )


def test_run_sh_refuses_another_python_and_keeps_the_old_environment(tmp_path):
    for name in ("run.sh", "setup.cfg", "constraints.txt", ".python-version"):
        shutil.copy(PROJECT / name, tmp_path)
    (old := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    old.write_text("#!/bin/sh\necho Python 3.11.7")
    old.chmod(0o755)
    done = subprocess.run(["bash", tmp_path / "run.sh"], env=os.environ | {"PYTHON": str(old)}, capture_output=True)
    assert done.returncode == 2 and b"needs Python 3.14" in done.stderr and old.exists()


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dcase_lgc", "--help"], capture_output=True, text=True, check=True
    )
    assert "evaluate" in done.stdout and not re.search(r" (torch|numpy|pandas|pydantic)\b", done.stderr)


def test_training_steps_and_predict_need_no_scorer(data, tmp_path):
    script = """
import sys
sys.modules.update(psds_eval=None, sed_eval=None, sed_scores_eval=None, dcase_util=None)
import dcase_lgc
tiny, data, out, audio = sys.argv[1:]
settings = {"training": {"n_epochs": 2, "validation_interval": 0, "test": False}}
(result,) = dcase_lgc.train("lgc", tiny, data=data, out=out, settings=settings)
print(result.metrics["history"][-1]["step"], len(dcase_lgc.Predictor(out).predict(audio, threshold=0.01).events))
"""
    arguments = [TINY, data, tmp_path / "run", audio_of(data, "test")[0]]
    done = subprocess.run([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    steps, events = map(int, done.stdout.split()[-2:])
    assert steps == 4 and events > 0


def test_imports_run_one_way():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in (PROJECT / "dcase_lgc").glob("*/**/*.py"):
        for imported in re.findall(r"from dcase_lgc\.(\w+)", path.read_text()):
            assert height[imported] <= height[path.relative_to(PROJECT).parts[1]], f"{path} imports {imported}"


def test_the_docs_name_every_key_conf_option_and_public_function():
    pages = "".join(path.read_text() for path in (PROJECT / "docs").glob("*.md"))
    keys = {key.rpartition(".")[2] for key in flatten(Config().as_dict())} - set(PATH_KEYS)
    options = {
        name
        for kind in hook_types(Config(hooks={hook: {} for hook in BUILT_IN})).values()
        for name in kind.Options.model_fields
    }
    assert not [
        name
        for name in [*keys, *options, *shipped_confs(), *dcase_lgc.__all__]
        if not re.search(rf"[`.]{name}\b", pages)
    ]
