import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import latentjax
from latentjax import InputError
from latentjax.api.inputs import open_study
from latentjax.diagnosis.fitting import fit
from latentjax.models.autoencoders import sparsity_penalty
from latentjax.storage.folders import identity
from latentjax.training.learners import choose_members


def test_new_people_are_diagnosed_about_as_well_as_by_the_true_rule(score_model, make_scores):
    new = make_scores(1000, seed=1)
    table = latentjax.predict(score_model, new)
    best = roc_auc_score(new["group"] == "ill", -new[["recall", "naming", "fluency"]].sum(axis=1))
    assert roc_auc_score(table["label"] == "ill", table["p_ill"]) > best - 0.04
    assert (table["vote"] == table["predicted"]).mean() > 0.95


def test_nothing_in_a_fold_model_depends_on_its_test_subjects(make_scores, score_options):
    table = make_scores()
    changed = table.copy()
    changed.loc[40:, ["recall", "span"]] = [np.nan, 1e3]
    changed.loc[40:, "group"] = table["group"][40:][::-1].to_numpy()
    studies = [open_study(data, score_options) for data in (table, changed)]
    assert len({identity(next(fit(study, [np.arange(40)])).model) for study in studies}) == 1


def test_the_order_of_rows_and_columns_changes_nothing(score_model, make_scores, score_options):
    shuffled = make_scores().sample(frac=1, random_state=0).iloc[:, ::-1]
    assert identity(latentjax.train(shuffled, **score_options)) == identity(score_model)
    new = make_scores(10, seed=1)
    pd.testing.assert_frame_equal(*(latentjax.predict(score_model, data) for data in (new, new.iloc[::-1, ::-1])))


def test_unlabelled_rows_shape_the_network_but_not_the_prototypes(score_model, make_scores, score_options):
    model = latentjax.train(pd.concat([make_scores(), make_scores(30, seed=2).assign(group=None)]), **score_options)
    assert model.history[0]["unlabelled_subjects"] == 30
    assert sum(card.subjects for card in model.prototypes.cards) == 60
    assert not np.allclose(*(jax.tree.leaves(one.network.params)[1] for one in (model, score_model)))


def test_odd_rows_are_referred_with_the_reason(score_model, make_scores):
    new = make_scores(4, seed=1)
    new.loc[0, "span"], new.loc[1, "recall"] = 60, np.nan
    new.iloc[2, :5] = np.nan
    table = latentjax.predict(score_model, new)
    assert "out of range" in table.loc[0, "refer_reason"]
    assert table.loc[1, "missing"] == "recall"
    assert "no usable input" in table.loc[2, "refer_reason"]


def test_referral_keeps_unnoticed_errors_near_the_risk(make_scores, score_options):
    model = latentjax.train(make_scores(200, effect=0.8), **score_options, referral_risk=0.05)
    table = latentjax.predict(model, make_scores(2000, seed=1, effect=0.8))
    wrong = table["predicted"] != table["label"]
    assert wrong.mean() > 0.2
    assert (wrong & ~table["refer"]).mean() < 0.08
    assert (~table["refer"]).sum() > 100 and wrong[~table["refer"]].mean() < wrong.mean() / 2


def test_training_rows_are_refused_but_a_shared_identifier_is_not(score_model, make_scores):
    old, new = make_scores(), make_scores(20, seed=1)
    with pytest.raises(InputError, match=r"1 of these subjects \(p0-007\)"):
        latentjax.evaluate(score_model, pd.concat([new, old.iloc[[7]]]))
    with pytest.raises(InputError, match="trained on 60"):
        latentjax.evaluate(score_model, old.assign(person="renamed " + old["person"]))
    assert len(latentjax.evaluate(score_model, new.assign(person=old["person"])).predictions) == 20


def test_without_identifiers_only_overlap_beyond_chance_counts(make_scores, score_options):
    old, new = (make_scores(200, seed).drop(columns="person").round(0) for seed in (0, 1))
    assert len(old.merge(new)) > 0
    model = latentjax.train(old, **{**score_options, "subject": None})
    assert len(latentjax.evaluate(model, new).predictions) == 200
    with pytest.raises(InputError, match="trained on"):
        latentjax.evaluate(model, old[:50])


def test_the_inner_loop_passes_over_bad_members():
    rng, codes = np.random.default_rng(0), np.arange(200) % 2
    logits = rng.normal(size=(200, 4, 2)) + np.array([-2, 2, 3, 0])[:, None] * np.eye(2)[codes][:, None]
    weights, best = choose_members(logits, codes, np.ones(200), 4)
    assert (weights[[0, 3]].tolist(), best) == ([0, 0], 2)
    alike = rng.normal(size=(30, 4, 2)) + np.eye(2)[codes[:30]][:, None]
    assert choose_members(alike, codes[:30], np.ones(30), 4)[0].tolist() == [0.25] * 4


def test_the_sparsity_penalty_is_the_kl_divergence():
    from scipy.stats import entropy

    expected = (entropy([0.1, 0.9], [0.4, 0.6]) + 0) / 2
    assert sparsity_penalty(np.array([[0.2, 0.1], [0.6, 0.1]], "f4")) == pytest.approx(expected, rel=1e-5)


def test_shuffled_labels_score_at_chance(shared_data):
    from experiments.real_cohorts import COHORTS, shuffled
    from latentjax.config.evaluation import Folding
    from latentjax.evaluation.cross_validation import make_splits, out_of_fold

    path, columns = COHORTS["oxford"]
    study = open_study(shared_data / path, {**columns, "bins": 3, "inner_folds": 0})
    aucs = []
    for seed in range(6):
        table = out_of_fold(mixed := shuffled(study, seed), make_splits(mixed, Folding(folds=3, repeats=1)))
        aucs.append(roc_auc_score(table["label"] == "1", table["p_1"]))
    assert np.mean(aucs) < 0.62


def test_the_twelve_tasks_report_a_class_too_small(make_scores, tmp_path):
    from experiments.mci_subtypes import COMMAND

    table = make_scores().replace({"well": "CN", "ill": "sd-aMCI"})
    table.loc[1, "group"] = "md-aMCI"
    table.to_csv(tmp_path / "scores.csv", index=False)
    flags = [f"--data={tmp_path}/scores.csv", f"--out={tmp_path}/out", "--label=group", "--subject=person"]
    small = ["--layers=16-4", "--bins=3", "--noise=0.1,0.3", "--decay=1", "--sae_steps=100", "--prototypes=4"]
    assert COMMAND.launch("mci_subtypes", [*flags, *small, "--folds=2"]) == 0
    results = pd.read_csv(tmp_path / "out" / "results.csv").set_index("task")
    assert results.index.nunique() == 12
    assert "a class has 1 subjects" in results.loc["md-aMCI vs sd-aMCI", "note"]
    done = results.loc["MCI vs CN"].set_index("method")
    assert (done.loc[["single", "ensemble", "logistic_regression", "random_forest"], "auc"] > 0.85).all()


def test_a_category_of_a_tested_subject_is_unknown_to_their_model(make_scores, score_options):
    table = make_scores().assign(hand=np.resize(["left", "right", "right"], 60))
    changed = table.assign(hand=table["hand"].mask(table.index == 50, "both"))
    plain, other = (next(fit(open_study(data, score_options), [np.arange(40)])) for data in (table, changed))
    assert identity(plain.model) == identity(other.model)
    found = latentjax.cross_validate(changed, folds=2, repeats=1, baselines=False, **score_options).predictions
    assert found.loc[found["refer_reason"].str.contains("out of range"), "subject"].tolist() == ["p0-050"]


def test_a_risk_that_too_few_subjects_cannot_show_refers_everyone(make_scores, score_options, caplog):
    new = make_scores(50, seed=1, effect=3)
    for risk, everyone in ((1 / 31, False), (0.01, True)):
        model = latentjax.train(make_scores(effect=3), **score_options, referral_risk=risk)
        assert latentjax.predict(model, new)["refer"].all() == everyone == ("train on 99 subjects" in caplog.text)
