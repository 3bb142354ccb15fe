import json
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import TESTS
from numpy.testing import assert_allclose

from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.launch.settings import resolve
from ood_jax.studies import domains, linear, rank

CLEAN = "algorithm,birds,faces\nERM,72.5,47\nIRM,77,51.25\nGroup DRO,70,88\n"
LONG = (
    "ERM,birds,{birds}72.5\nERM,faces,{faces}47\nIRM,birds,{birds}77\nIRM,faces,{faces}51.25\n"
    "Group DRO,birds,{birds}70\nGroup DRO,faces,{faces}88\n"
)
MEANS = [[72.5, 47], [77, 51.25], [70, 88]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ranked(text=CLEAN, weights=None, workdir=None, **fields):
    for name, content in (("results", text), ("difficulty", weights)):
        if content:
            with open(f"{name}.csv", "w", encoding="utf-8") as file:
                file.write(content)
            fields.setdefault(name, f"{name}.csv")
    return rank.STUDY.run(rank.Config(**fields), workdir)


def data(report):
    return report.results.about["data"]


def test_table_3_9(capsys):
    report = rank.STUDY.run(resolve(rank.STUDY, "thesis", {}), "out")
    values = pd.read_csv("out/summary.csv").groupby("metric")["mean"].agg(list)
    assert_allclose(values["average"], [56.17, 56.33, 69.95, 67.51, 66.98], atol=0.02)
    assert_allclose(values["difficulty_weighted"], [37.25, 37.21, 46.46, 44.42, 44.83], atol=0.02)
    assert values["score"] == [0, 0, 0, 0, 2]
    ranks = [ranking["ranks"] for ranking in data(report)["rankings"].values()]
    assert ranks == [[5, 4, 1, 2, 3], [5, 4, 2, 3, 1], [4, 5, 1, 3, 2]]
    main(["report", "out"])
    assert report.to_markdown(tables=2) in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "Results\n\nMethod;birds;faces\nERM;72,5;47\n;;\nIRM;77;51,25\nGroup DRO;70;88\n",
        "algorithm,birds,faces,Avg.\nERM,72.5%,47 %,59.8\nIRM,77†,**51.25**,64.1\n"
        "Group DRO,70*,88,79\n",
        "Algorithm\tbirds\tfaces\nERM\t72.5\t47\nIRM\t77\t51.25\nGroup DRO\t70\t88\n"
        "Mean\t73.2\t62.1\n",
        "algorithm,task,accuracy\nERM,birds,72.5\nerm,faces,47\nIRM,Birds,77\nIRM,faces,51.25\n"
        "Group DRO,birds,70\ngroup_dro,faces,88\n",
        "algorithm,seed,birds,faces\nERM,0,72,47\nERM,1,73,\nIRM,0,77,51.25\nGroup DRO,5,70,88\n",
        "algorithm,seed,birds,faces\nERM,0,72.5,47\nERM,std,1,1\n"
        "IRM,0,77,51.25\nGroup DRO,0,70,88\n",
        "algorithm,birds_mean,birds_std,faces_mean,faces_std,avg_acc,std\nERM,72.5,2,47,2,59.8,3\n"
        "IRM,77,2,51.25,2,64.1,3\nGroup DRO,70,2,88,2,79,3\n",
        "algorithm,dataset,model,n,std,mean\n" + LONG.format(birds="r,9,2,", faces="r,9,2,"),
        "algorithm,birds,faces,Remarks\nERM,72.5,47,run 2\nIRM,77,51.25,\nGroup DRO,70,88,ok\n",
        "algorithm,task,metric,value\n"
        + LONG.format(birds="acc,", faces="accuracy,")
        + "ERM,birds,val_acc,3\n",
    ],
)
def test_tables_as_people_write_them(text):
    found = data(ranked(text, "Task;Difficulty\nFaces;0,5\nbirds;0,25\nunused;9\n"))
    assert (found["algorithms"], found["tasks"]) == (
        ["ERM", "IRM", "Group DRO"],
        ["birds", "faces"],
    )
    assert (found["means"], found["difficulty"]) == (MEANS, [0.25, 0.5])


@pytest.mark.parametrize(
    "text",
    [
        "algorithm,a,b,c\nerm,50 ± 2,50 (2),50 +/- 2\nother,52,47.9,52.1\nthird,53,53,49\n",
        "algorithm,a,a se,b,b_se,c,c (SE)\nerm,50,2,50,2,50,2\nother,52,9,47.9,9,52.1,9\n"
        "third,53,0,53,0,49,0\n",
        "algorithm,task,value,se\nerm,a,50,2\nerm,b,50,2\nother,a,51,0\nother,b,51,0\n"
        "third,a,53,9\nthird,b,53,9\n",
    ],
)
def test_the_score_needs_a_lead_beyond_erms_error_bar(text):
    assert data(ranked(text))["rankings"]["score"]["values"] == [0, 0, 2]
    assert data(ranked(text, lower_is_better=True))["rankings"]["score"]["values"] == [0, 0, -2]


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_intervals_tell_a_sure_lead_from_a_toss_up(lower_is_better):
    results = {"erm": [50, 52, 51, 53], "best": [70, 72, 71, 73], "near": [52, 51, 50, 52]}
    text = "algorithm,seed,a\n" + "".join(
        f"{name},{seed},{100 - value if lower_is_better else value}\n"
        for name, values in results.items()
        for seed, value in enumerate(values)
    )
    ranks = ranked(text, lower_is_better=lower_is_better).data["ranks"].set_index("ranking")
    found = ranks.loc["average", ["rank", "best", "worst"]].to_numpy().tolist()
    assert found == [[2, 2, 3], [1, 1, 1], [3, 2, 3]]
    assert ranks.loc["score", ["best", "worst"]].isna().all(axis=None)


def test_a_workdir_with_a_bootstrap_reports_without_it(tmp_path):
    main(["report", str(shutil.copytree(TESTS / "fixtures/format_1/rank", tmp_path / "old"))])
    assert list(pd.read_csv("old/ranks.csv")) == ["algorithm", "ranking", "rank"]
    page = (tmp_path / "old/table.md").read_text()
    assert "Run the ranking again" in page
    assert "%" not in page


def test_ties_share_a_rank_and_a_missing_erm_only_drops_the_score():
    report = ranked(
        "algorithm,a,b\nx,0.1,0.2\ny,0.3,0\nz,0.15,0.15\n", "task,difficulty\na,1\nb,1\n"
    )
    assert [r["ranks"] for r in data(report)["rankings"].values()] == [[1, 1, 1]] * 2
    for words in ("no ERM row", "all tied", "the weighted ranking is the average's"):
        assert words in report.to_markdown()


def test_names_stay_text(tmp_path):
    ranked('algorithm,a$b$\n=1+1,0.5\n"<b>$\\x$",0.6\n', workdir="out")
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    assert "\n'=1+1," in (tmp_path / "out/summary.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": CLEAN.replace("51.25", "")}, "no result for IRM on faces"),
        ({"text": CLEAN.replace("51.25", "n/a")}, "no result for IRM on faces"),
        ({"text": CLEAN.replace("51.25", "0.5125")}, "fractions: .* 0.5125 for IRM on faces"),
        ({"text": "algorithm,a\nerm,0.5%\nirm,0.5\n"}, "mixed with fractions"),
        ({"text": CLEAN.replace("51.25", "high")}, "'high', for IRM on faces, is no number"),
        ({"text": CLEAN.replace("51.25", '"51,250"')}, "ambiguous"),
        ({"text": CLEAN + "erm,1.5,2\n"}, "ERM has two results on birds"),
        ({"text": CLEAN.replace("algorithm", "who")}, "a column named algorithm"),
        ({"weights": "task,difficulty\nbirds,1\n"}, "no difficulty for faces"),
        ({"weights": "task,difficulty\nbirds,1\nfaces,\n"}, "difficulty of faces is missing"),
        ({"weights": "task,difficulty\nbirds,1\nfaces,-1\n"}, "at least 0"),
        ({"weights": "task,difficulty\nbirds,0\nfaces,0\n"}, "nothing to weigh by"),
        ({"weights": "task,difficulty\nbirds,1\nfaces,1\nBirds,2\n"}, "several difficulties"),
        ({"weights": "task,difficulty\nbirds,66\nfaces,0.39\n"}, "mix percentages"),
        ({"difficulty": {"task": ["birds"], "difficulty": [1, 2]}}, "as long as"),
        ({"text": CLEAN.replace("51.25", "51 2.5")}, "'51 2.5', .* is no number"),
        (
            {"text": "algorithm,task,seed,metric,value\nerm,a,0,test_acc,85\nx,a,0,test_acc,.9\n"},
            "mixed with",
        ),
        ({"baseline": "irn"}, "Did you mean 'IRM'"),
        ({"algorithms": "erm"}, "needs two algorithms"),
        ({"tasks": "bird"}, "Did you mean 'birds'"),
        ({"results": "absent.csv"}, "no file or folder absent.csv"),
        ({"results": "."}, "neither a workdir's config.json"),
        ({"text": None}, "Set results"),
    ],
)
def test_refusals(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        ranked(workdir="out", **arguments)
    assert not (tmp_path / "out").exists()


def test_a_small_percentage_can_be_declared():
    assert data(ranked(CLEAN.replace("51.25", "0.5"), unit="percent"))["means"][1] == [77, 0.5]
    fractions = {"algorithm": ["mine"], "birds": [0.75], "faces": [0.5]}
    assert data(ranked(results=["results.csv", fractions], unit="percent"))["means"][3] == [75, 50]


@pytest.mark.parametrize("metric", ["error_rate", "test_rmse", "Top-1 error"])
def test_errors_rank_from_the_lowest(metric):
    text = f"algorithm,task,metric,value\nerm,a,{metric},5\nirm,a,{metric},6\n"
    assert data(ranked(text))["rankings"]["average"]["ranks"] == [1, 2]


@pytest.mark.slow
def test_workdirs_of_one_dataset_join_only_on_the_same_environments():
    def launch(workdir, algorithm, *envs):
        fields = {"model": "linear", "seeds": 2, "draws": 1, "steps": 5, "in_turn": True}
        config = domains.Config(algorithms=algorithm, test_envs=envs, **fields)
        summary = domains.STUDY.run(config, workdir).data["summary"]
        return summary.query("metric == 'test_accuracy' and test_env == 'all'")["mean"].item()

    erm, one, two = launch("erm", "erm", "a", "b"), launch("a", "sd", "a"), launch("b", "sd", "b")
    for metric in ("test_accuracy", "test_worst_group_accuracy"):
        with pytest.raises(InputError, match="no result for sd on data's b"):
            ranked(results="erm,a", by="dataset", metric=metric)
    assert_allclose(
        data(ranked(results="erm,a,b", by="dataset"))["means"], [[erm], [(one + two) / 2]]
    )
    table = {"algorithm": ["theirs"], "Data": [0.5]}
    assert data(ranked(results=["erm", table]))["means"] == [[pytest.approx(erm)], [0.5]]


@pytest.mark.slow
def test_a_linear_workdir_ranks_by_low_error_and_is_never_overwritten():
    fields = {"problems": "example1,example1s", "algorithms": "erm,oracle"}
    summary = linear.STUDY.run(resolve(linear.STUDY, "smoke", fields), "sweep").data["summary"]
    errors = summary.query("env == 'all' and metric == 'test_error'")
    found = data(ranked(results="sweep"))
    assert_allclose(found["means"], errors.pivot(index="algorithm", columns="problem")["mean"])
    assert found["rankings"]["average"]["ranks"][np.mean(found["means"], axis=1).argmin()] == 1
    with pytest.raises(InputError, match="holds a sweep"):
        ranked(results="sweep", workdir="sweep")


def domainbed_sweep(folder):
    """Accuracies by dataset, algorithm, seed, draw, held-out environments, step, env and part."""
    held_out = [[0], [1], [2], [0, 1], [0, 2], [1, 2]]
    accuracies = np.random.default_rng(0).random((2, 2, 2, 3, 6, 4, 3, 2))
    for job in np.ndindex(accuracies.shape[:5]):
        args = {"dataset": ["PACS", "VLCS"][job[0]], "algorithm": ["ERM", "IRM"][job[1]]}
        args |= {"trial_seed": job[2], "hparams_seed": job[3], "test_envs": held_out[job[4]]}
        lines = [
            {"args": args, "step": 300 * step}
            | {f"env{e}_{p}_acc": now[e, i] for e in range(3) for i, p in enumerate(["in", "out"])}
            for step, now in enumerate(accuracies[job])
        ]
        (path := folder / "-".join(map(str, job))).mkdir(parents=True)
        (path / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (path / "done").touch()
    return accuracies


@pytest.mark.parametrize("rule", ["training_domain", "leave_one_domain_out", "oracle"])
def test_domainbed_folders(rule, tmp_path):
    accuracies, expected = domainbed_sweep(tmp_path / "sweep"), np.zeros((2, 2, 2, 3))
    for *run, test in np.ndindex(expected.shape):
        jobs, others = accuracies[*run], [env for env in range(3) if env != test]
        scores = {
            "training_domain": jobs[:, test][:, :, others, 1].mean(axis=-1),
            "leave_one_domain_out": sum(jobs[:, 2 + test + env, :, env, 0] for env in others),
            "oracle": jobs[:, test, :, test, 1] * [0, 0, 0, 1],
        }[rule]
        expected[*run, test] = jobs[:, test, :, test, 0].flat[scores.argmax()]
    with (tmp_path / "sweep/0-0-0-0-0/results.jsonl").open("a") as file:
        file.write('{"args": {"data')
    report = ranked(results="sweep", selection=rule)
    assert data(report)["tasks"] == ["PACS", "VLCS"]
    assert_allclose(data(report)["means"], expected.mean(axis=(2, 3)).T)
    assert_allclose(data(report)["errors"], expected.mean(axis=3).std(axis=2).T / 2**0.5)
    assert "1 damaged" in report.to_markdown()
    parts = data(ranked(results="sweep", selection=rule, by="environment", tasks="vlcs/env2"))
    assert_allclose(parts["means"], expected[1, :, :, 2].mean(axis=1, keepdims=True))


def test_a_domainbed_sweep_of_one_algorithm_gives_its_results(tmp_path):
    domainbed_sweep(tmp_path / "sweep")
    both = data(ranked(results="sweep"))
    for job in tmp_path.glob("sweep/?-1-*"):
        shutil.rmtree(job)
    report = ranked(results="sweep")
    assert (data(report)["means"], data(report)["errors"]) == (
        both["means"][:1],
        both["errors"][:1],
    )
    assert "±" in report.to_markdown(tables=report.headlines)


def test_a_dataset_needs_every_environment_and_one_unit(tmp_path):
    domainbed_sweep(tmp_path / "sweep")
    (tmp_path / "paper.csv").write_text("algorithm,pacs,vlcs\ntheirs,85.5,77.5\n")
    with pytest.raises(InputError, match="mixed with fractions"):
        ranked(results="sweep,paper.csv")
    means = np.array(data(ranked(results="sweep,paper.csv", unit="percent"))["means"])
    assert_allclose(means[:2], 100 * np.array(data(ranked(results="sweep"))["means"]))
    for file in tmp_path.glob("sweep/1-1-*-2/results.jsonl"):
        file.unlink()
    with pytest.raises(InputError, match="no result for IRM on VLCS"):
        ranked(results="sweep")
