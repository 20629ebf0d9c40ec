"""Files as plants save them, replayed with no options, against the readings that went in."""

import json
from datetime import timedelta

import numpy as np
import pytest
from support.tables import START

from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.files.replay import replay
from stream_kde.adapters.readings import Message

RANDOM = np.random.default_rng(17)
STEP, ROWS = 60, 90
WARM, COLD = (np.round(RANDOM.normal(mean, 1, ROWS), 2) for mean in (30, -8))
COUNTS = np.round(1000 + 90 * (WARM - 30))
GOOD = np.arange(ROWS) // 30 != 1
EPOCH = START.timestamp()


def lines(*forms, start=START):
    """Each form, for each row."""
    return "".join(
        form.format(
            t=start + timedelta(seconds=STEP * n),
            e=int(EPOCH) + STEP * n,
            w=WARM[n],
            c=COLD[n],
            good=int(GOOD[n]),
            wg=WARM[n] * GOOD[n],
            code=WARM[n] if GOOD[n] else 999.0,
            short=f"{COUNTS[n] / 1000:.3f} K" if COUNTS[n] >= 1000 else COUNTS[n],
            watts=f"{COUNTS[n] / 1000},kW" if n % 3 == 1 else f"{COUNTS[n]},W",
            hall="HALL " if n % 9 == 0 else "Hall",
            opc=192 * GOOD[n],
        )
        + "\n"
        for n in range(ROWS)
        for form in forms
    )


def log(*forms):
    """Forms of `topic payload`, as a recording."""
    sent = (line.split(" ", 1) for line in lines(*forms).splitlines())
    return b"".join(
        log_line(Message(topic, payload.encode(), EPOCH + STEP * (n // len(forms))))
        for n, (topic, payload) in enumerate(sent)
    ).decode()


def writer(number, value):
    data = {"DataSetWriterId": number, "Timestamp": "{t:%FT%TZ}", "Payload": {"T": "@"}}
    text = json.dumps({"MessageType": "ua-data", "Messages": [data]})
    text = text.replace("{", "{{").replace("}", "}}").replace("{{t:%FT%TZ}}", "{t:%FT%TZ}")
    return "ua " + text.replace('"@"', value)


T = "{t:%F %T}"
INFLUX = ",result,table,_time,_value,_field,"
FILES = {
    "short numbers": ("Time,n\n" + lines(T + ",{short}"), {".n": COUNTS}),
    "a column of units": ("time,value,unit\n" + lines(T + ",{watts}"), {"": COUNTS}),
    "fault codes": ("time,x\n" + lines(T + ",{code}"), {".x": WARM[GOOD]}),
    "opc quality": ("time,x,Quality\n" + lines(T + ",{wg},{opc}"), {".x": WARM[GOOD]}),
    "letter case": (
        "time,room,x\n" + lines(T + ",{hall},{w}", T + ",Cellar,{c}"),
        {"=Hall/.x": WARM, "=Cellar/.x": COLD},
    ),
    "labview": (
        "LabVIEW Measurement\nX_Columns\tNo\n\nX_Dimension\tTime\tTime\nDelta_X\t60\t60\n"
        "X_Value\tA\tB\tComment\n" + lines("\t{w}\t{c}"),
        {".A": WARM, ".B": COLD},
    ),
    "stamped log": (
        lines('{t:%b %d %T} a/1 {{"T":{w}}}', '{t:%b %d %T} a/2 {{"T":{c}}}'),
        {"a/1/.T": WARM, "a/2/.T": COLD},
    ),
    "plain log": (
        lines('a/1 {{"Time":"{t:%FT%T}","T":{w}}}', 'a/2 {{"Time":"{t:%FT%T}","T":{c}}}'),
        {"a/1/.T": WARM, "a/2/.T": COLD},
    ),
    "radio sensors": (
        "time,model,id,channel,T\n" + lines(T + ",M,5,1,{w}", T + ",M,66,1,{c}"),
        {"id=5,model=M/.T": WARM, "id=66,model=M/.T": COLD},
    ),
    "channels under a name": (
        "time,name,channel,x\n" + lines(T + ",rig,1,{w}", T + ".5,rig,2,{c}"),
        {"channel=1,name=rig/.x": WARM, "channel=2,name=rig/.x": COLD},
    ),
    "opc ua writers": (
        log(writer(1, "{w}"), writer(2, "{c}")),
        {"=1/.Messages.Payload.T": WARM, "=2/.Messages.Payload.T": COLD},
    ),
    "numbered devices": (
        log('t {{"id":1,"x":{w}}}', 't {{"id":2,"x":{c}}}'),
        {"id=1/.x": WARM, "id=2/.x": COLD},
    ),
    "wincc": (
        '"VarName";"TimeString";"VarValue";"Validity"\n'
        + lines('"A";"{t:%d.%m.%Y %T}";{wg};{good}', '"B";"{t:%d.%m.%Y %T}";{c};1')
        + '"$RT_OFF$";"12.01.2024 23:30:00";0;2\n"$RT_COUNT$";181;;\n',
        {"=A/.VarValue": WARM[GOOD], "=B/.VarValue": COLD},
    ),
    "unreachable": (log("pv/status/reachable {good}", "pv/0/p {w}"), {"pv/0/p": WARM[GOOD]}),
    "domoticz": (log('d {{"idx":2,"svalue":"{w};{c}"}}'), {".svalue.0": WARM, ".svalue.1": COLD}),
    "identifier": (log("p1/equipment_id 453030", "p1/p {w}"), {"p1/p": WARM}),
    "line protocol": (
        lines("m,r=a x={w} {e}000000000", "m,r=b x={c} {e}000000000"),
        {"r=a/.x": WARM, "r=b/.x": COLD},
    ),
    "influx tables": (
        f"{INFLUX}r\n{lines(',,0,{t:%FT%TZ},{w},u,a')}\n"
        f"{INFLUX}r,s\n{lines(',,1,{t:%FT%TZ},{c},v,a,b')}",
        {"=u,r=a/._value": WARM, "=v,r=a,s=b/._value": COLD},
    ),
    "across midnight": (
        "Time;x\n" + lines("{t:%d/%m/%Y %T};{w}", start=START - timedelta(days=9, hours=-1)),
        {".x": WARM},
    ),
    "after a thermostat": (
        "entity_id,state,last_changed,current_temperature,hvac_action\n"
        + lines("climate.a,heat,{t:%FT%TZ},{w},idle")
        + lines("sensor.b,{c},{t:%FT%TZ}"),
        {"climate.a/.current_temperature": WARM, "sensor.b/.state": COLD},
    ),
}


def reports_of(folder, text):
    (folder / "f").write_text(text)
    return replay(folder / "f")


@pytest.mark.parametrize("name", FILES)
def test_each_sensor_and_no_other_gets_its_own_readings(tmp_path, name):
    text, expected = FILES[name]
    reports = reports_of(tmp_path, text)
    assert len(reports) == len(expected)
    for end, values in expected.items():
        (report,) = (report for report in reports if report.series.endswith(end))
        assert report.readings == len(values)
        assert report.observed == pytest.approx(STEP * len(values), abs=STEP)
        assert report.quantiles["0.5"] == pytest.approx(np.median(values), abs=values.std() / 4)


def test_a_wind_direction_wraps(tmp_path):
    angles = np.round(15 * (WARM - 30)) % 360
    text = "".join(f"{EPOCH + n},{angle}\n" for n, angle in enumerate(angles))
    (report,) = reports_of(tmp_path, "ts,wind_direction\n" + text)
    unwrapped = [(report.quantiles[p] + 180) % 360 - 180 for p in ("0.05", "0.5", "0.95")]
    assert report.circular == (0, 360)
    assert unwrapped == pytest.approx(np.quantile(15 * (WARM - 30), [0.05, 0.5, 0.95]), abs=5)


def test_what_the_reader_skipped_is_in_the_series_report(tmp_path):
    text = "time,a,b\ns,bar,m\n" + lines(T + ",{w},{c}") + "2024-02-01 00:00,oops,-999\nTotal,1,1\n"
    assert [(report.unit, report.skipped) for report in reports_of(tmp_path, text)] == [
        ("bar", {"bad_row": 1, "missing": 1}),
        ("m", {"bad_row": 1, "fault_code": 1}),
    ]
