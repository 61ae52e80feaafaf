"""The rules as files: promtool's verdict, and the conventions that every alert keeps."""

import re

import pytest
import yaml

from harness import REPO, run
from monitoring.programs import ALERTS, RULES, RULES_FILE, VERSIONS, program

CASES = sorted(REPO.glob("alerts/tests/*.test.yaml"))
NEVER_BLOCKING = {"nvswitches_unused", "workload_label_invalid"}


def exporters_reasons():
    """The codes of `enum Reason`: each variant's name in snake case, unless it is given another."""
    body = re.search(r"^pub enum Reason \{(.*?)^\}", (REPO / "src/verdict/reason.rs").read_text(), re.M | re.S)[1]
    variants = re.findall(r'(?:serialize = "(\w+)"\)\]\n)?^    ([A-Z]\w+)', body, re.M)
    return {code or re.sub(r"\B(?=[A-Z])", "_", name).lower() for code, name in variants}


@pytest.mark.parametrize("version", VERSIONS)
def test_promtool_finds_no_fault_in_the_rules(version):
    assert "SUCCESS" in run(*program(version, "promtool"), "check", "rules", "--lint-fatal", RULES_FILE)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.name)
def test_the_rules_pass_their_cases(cases, version):
    assert "SUCCESS" in run(*program(version, "promtool"), "test", "rules", cases)


@pytest.mark.parametrize("name", ALERTS)
def test_a_case_sees_the_alert_fire_and_then_resolve(name):
    stories = [
        [bool(step["exp_alerts"]) for step in case.get("alert_rule_test", []) if step["alertname"] == name]
        for path in CASES
        for case in yaml.safe_load(path.read_text())["tests"]
    ]
    assert [True, False] in [story[-2:] for story in stories]


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_severity_a_fixed_summary_and_names_its_node(name):
    alert = ALERTS[name]
    assert re.fullmatch(r"GPUReadiness[A-Z][A-Za-z]+", name)
    assert alert["labels"]["severity"] in ("critical", "warning", "info")
    assert "{{" not in alert["annotations"]["summary"]
    assert "{{ $labels.node }}" in alert["annotations"]["description"]


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_links_to_its_own_runbook(name):
    path = f"docs/runbooks/{name}.md"
    assert ALERTS[name]["annotations"]["runbook_url"].endswith(f"/{path}")
    headings = re.findall(r"^#{1,2} (.+)", (REPO / path).read_text(), re.MULTILINE)
    assert headings == [name, "Meaning", "Impact", "Diagnosis", "Fix"]


def test_no_runbook_outlives_its_alert():
    assert {path.stem for path in REPO.glob("docs/runbooks/*.md")} == set(ALERTS)


def test_a_page_has_a_fix_for_every_reason_that_can_block():
    template = ALERTS["GPUReadinessNodeNotReady"]["annotations"]["description"]
    with_a_fix = {
        reason.strip('"') for listed in re.findall(r"if eq \$r (.*?) }}", template) for reason in listed.split()
    }
    assert with_a_fix == exporters_reasons() - NEVER_BLOCKING


def test_the_rules_select_only_reasons_that_exist():
    matchers = [matcher for rule in RULES for matcher in re.findall(r'reason(?:=~?|!=)"(.*?)"', rule["expr"])]
    selected = {reason for matcher in matchers for reason in matcher.split("|")}
    assert selected and selected <= exporters_reasons()
