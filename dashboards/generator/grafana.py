"""The few parts of Grafana's dashboard model that the two views use."""

from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
SELECTED = 'job=~"$job", instance=~"$instance"'
LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}


def metric(name: str, *matchers: str) -> str:
    """A selector for one of the exporter's metrics on the selected targets."""
    return f"gpu_readiness_{name}{{{', '.join([SELECTED, *matchers])}}}"


def words(*states: tuple[str, str]) -> Json:
    """Field settings that show the values 0, 1, ... as a text and a colour each."""
    options = {str(value): {"text": text, "color": color, "index": value} for value, (text, color) in enumerate(states)}
    return {"mappings": [{"type": "value", "options": options}]}


def color(name: str) -> Json:
    return {"color": {"mode": "fixed", "fixedColor": name}}


def unless_zero(name: str) -> Json:
    """Field settings that colour a count once it is above zero."""
    steps = [{"color": "text", "value": None}, {"color": name, "value": 1}]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


def _panel(kind: str, title: str, about: str, queries: Mapping[str, str], field: Json, options: Json) -> Json:
    """`queries` maps each expression to its legend. Only panels with a time axis ask for a range."""
    ranged = kind in ("timeseries", "state-timeline")
    targets = [
        {
            "refId": chr(ord("A") + index),
            "datasource": DATASOURCE,
            "expr": expr,
            "legendFormat": legend,
            "format": "table" if kind == "table" else "time_series",
            "instant": not ranged,
            "range": ranged,
        }
        for index, (expr, legend) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": DATASOURCE,
        "targets": targets,
        # Bounds the work of a range query, however wide the screen or long the range.
        **({"maxDataPoints": 180} if ranged else {}),
        "fieldConfig": {"defaults": {"unit": "none", **color("text"), **field}, "overrides": []},
        "options": options,
    }


def stat(title: str, about: str, expr: str, field: Json, legend: str = "", text: str = "value") -> Json:
    """`text` is what to show: the `value`, the legend (`name`) or `value_and_name`."""
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "orientation": "auto",
        "textMode": text,
        "colorMode": "value",
        "graphMode": "none",
        "justifyMode": "center",
        "wideLayout": False,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
        "text": {"titleSize": 14, "valueSize": 24},
    }
    return _panel("stat", title, about, {expr: legend}, field, options)


def graph(title: str, about: str, queries: Mapping[str, str], field: Json) -> Json:
    style = {"lineInterpolation": "stepAfter", "fillOpacity": 10, "showPoints": "never"}
    field = {"color": {"mode": "palette-classic"}, "min": 0, "custom": style, **field}
    options = {"legend": LEGEND, "tooltip": {"mode": "multi", "sort": "desc"}}
    return _panel("timeseries", title, about, queries, field, options)


def timeline(title: str, about: str, expr: str, legend: str, field: Json) -> Json:
    options = {
        "legend": {**LEGEND, "showLegend": False},
        "tooltip": {"mode": "single", "sort": "none"},
        "mergeValues": True,
        "rowHeight": 0.85,
        "showValue": "auto",
    }
    field = {"custom": {"fillOpacity": 80, "lineWidth": 0}, **field}
    return _panel("state-timeline", title, about, {expr: legend}, field, options)


def table(title: str, about: str, columns: Mapping[str, str], settings: Mapping[str, Json], empty: str) -> Json:
    """A table sorted by its first column. Rows of different queries merge on the labels that all share.

    `columns` maps a heading to a label's name or to a query. `settings` maps a heading to field settings.
    """
    queries = {source: "" for source in columns.values() if not source.isidentifier()}
    values = {
        expr: f"Value #{chr(ord('A') + index)}" if len(queries) > 1 else "Value" for index, expr in enumerate(queries)
    }
    headings = {values.get(source, source): heading for heading, source in columns.items()}
    options = {
        "frameIndex": 0,
        "showHeader": True,
        "cellHeight": "sm",
        "sortBy": [{"displayName": next(iter(columns)), "desc": False}],
    }
    style = {"align": "left", "cellOptions": {"type": "color-text"}, "filterable": True, "inspect": False}
    panel = _panel("table", title, about, queries, {"noValue": empty, "custom": style}, options)
    order = {name: index for index, name in enumerate(headings)}
    panel["transformations"] = [
        {"id": "merge", "options": {}},
        {
            "id": "organize",
            "options": {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": headings},
        },
    ]
    # The table's own noValue is for an empty table, but Grafana would also put it in every empty cell.
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": heading},
            "properties": [
                {"id": key, "value": value} for key, value in {"noValue": "-", **settings.get(heading, {})}.items()
            ],
        }
        for heading in columns
    ]
    return panel


def variable(name: str, series: str, label: str, **settings: object) -> Json:
    """A choice among the values of `label`: of any number, starting at all, unless `settings` differ."""
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # When the time range changes.
        "sort": 1,  # Alphabetically.
        "multi": True,
        "includeAll": True,
        "current": {"text": "All", "value": "$__all"},
        **settings,
    }


def dashboard(view: str, about: str, variables: Sequence[Json], rows: Sequence[tuple[int, Sequence[Json]]]) -> Json:
    """Each row is a height and the panels that share its width equally."""
    panels: list[Json] = []
    top = 0
    for height, row in rows:
        width = 24 // len(row)
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, **panel})
        top += height
    sibling = {"title": "GPU readiness", "type": "dashboards", "tags": ["gpu-readiness"], "icon": "dashboard"}
    behaviour = {"tooltip": "", "asDropdown": False, "includeVars": False, "keepTime": True, "targetBlank": False}
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    job = variable("job", "gpu_readiness_node_info", "job", allValue=".+")
    return {
        "uid": f"gpu-readiness-{view}",
        "title": f"GPU readiness / {view.capitalize()}",
        "description": about,
        "tags": ["gpu-readiness"],
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,  # One crosshair across panels.
        "refresh": "1m",
        "time": {"from": "now-3h", "to": "now"},
        "links": [sibling | behaviour],
        "templating": {"list": [source, job, *variables]},
        "panels": panels,
    }
