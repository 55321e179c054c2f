"""Tables as loggers, solvers and spreadsheets write them."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import SHARED, needs_shared

import lit_node
from lit_node.support.errors import UserError

CLEAN = "t,a,b\n0,1.5,10\n0.5,2.25,20\n1,-3,35\n1.5,4,30\n"
BODY = CLEAN.partition("\n")[2]
TIMES, VALUES = [0, 0.5, 1, 1.5], [[1.5, 10], [2.25, 20], [-3, 35], [4, 30]]
N = 40
A, B = np.cos(np.arange(N) / 3).round(4), np.sin(np.arange(N) / 3).round(4)


def table(content, name="data.csv", **options):
    if isinstance(content, dict):
        content = pd.DataFrame(content).to_csv(index=False)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return lit_node.read(name, **options)


def said(trajectory):
    return " ".join(trajectory.notes)


def rows(form):
    return "".join(
        form.format(*row, n=n + 1) + "\n"
        for n, row in enumerate(r.split(",") for r in BODY.split())
    )


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": "t,a,b\n"
    + rows('"{}"|"{}"|{}').replace(".", ",").replace("|", ",", -1),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "tabs and spaces": "t a b\n" + rows("  {}\t{} {} "),
    "padded": CLEAN.replace(",", " , "),
    "markdown": "| t | a | b |\n|---|---|---|\n" + rows("| {} | {} | {} |"),
    "title and comment": "Results of run 3\n# made on 2024-01-01, by me\n\n" + CLEAN + "\n\n",
    "comment as wide as the data": "# Run 3, rig B, second try\n" + CLEAN,
    "settings": "Logger,HOBO,Lab 2\nRate,5,Channels,2\nStarted,2024-03-01,09:00\n" + CLEAN,
    "numeric settings": "36,1001\n1,2,3\nSome words\n" + CLEAN,
    "long preamble": "".join(f"Setting {n}\t{n}\n" for n in range(30)) + CLEAN.replace(",", "\t"),
    "group names": ",Sensors,\n" + CLEAN,
    "commented header": "# " + CLEAN.replace(",", " "),
    "spaced header over commas": "# t a b\n" + BODY,
    "ruled": "t   a   b\n--- --- ---\n" + BODY.replace(",", " "),
    "units row": CLEAN.replace("b\n", "b\n[s],[m],[kg]\n"),
    "bare units": CLEAN.replace("b\n", "b\nmin,mmol/L,mmol/L\n"),
    "campbell": '"TOA5","x","CR1000","1","os"\n"t","RECORD","a","b"\n'
    '"TS","RN","m/s","C"\n"","","Smp","Avg"\n' + rows("{0},90{n},{1},{2}"),
    "fluent": '"a-rfile"\n"Time Step" "a etc.."\n("Time Step" "a" "b" "flow-time")\n'
    + rows("{n} {1} {2} {0}"),
    "hash column": "#,t,a,b,note\n" + rows("{n},{},{},{},"),
    "empty last column": "t,a,b,note\n" + BODY,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row counter": ",t,a,b\n" + rows("{n},{},{},{}"),
    "R's row names": '"t" "a" "b"\n' + rows('"{n}" {} {} {}'),
    "sample numbers": "sample_id,t,a,b\n" + rows("100{n},{},{},{}"),
    "unsorted": "t,a,b\n" + "\n".join(CLEAN.split()[:0:-1]),
    "a row twice": CLEAN + "1.5,4,30\n",
    "joined": CLEAN.replace("1,-3", "t,a,b\n1,-3"),
    "remarks": "t,a,b,why\n" + rows('{},{},{},"see; 3, 4"'),
    "remarks of two lines": "t,why,a,b\n" + rows('{},"one,\r\ntwo",{},{}'),
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "units above": "s,C,m/s\n" + CLEAN,
    "a row per variable": "t,0,0.5,1,1.5\na,1.5,2.25,-3,4\nb,10,20,35,30\n",
    "restarted": "t,a,b\n0,1.5,10\n0.5,9,9\n1,9,9\n" + BODY.partition("\n")[2],
    "pasted twice": CLEAN + BODY,
    "interrupted": CLEAN.replace("1,-3", "Paused by operator\n# 3,4,5\n1,-3"),
    "footer": CLEAN + "Mean,1.2,24\n\nEnd of file, 4 rows\n",
    "event": "t,a,b,event\n" + rows("{},{},{},") + "1.51,,,Stopped\n",
    "fortran": "t a b\n0 0.15D+01 10\n.5 2.25d0 20\n1. -3 35\n1.5 4 30\n",
    "units in cells": "t,a,b\n" + rows("{},{} mV,{}%"),
    "accountant": CLEAN.replace("-3", "(3)"),
    "long form": "t,variable,value,unit\n" + rows("{0},a,{1},m\n{0},b,{2},kg"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_tables_as_people_save_them(saved):
    (trajectory,) = table(SAVED[saved], "data.log")
    assert (trajectory.names, trajectory.times.tolist()) == (["a", "b"], TIMES)
    assert trajectory.states.tolist() == VALUES


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("hash column", ["'#': a counter", "'note': empty"]),
        ("remarks", ["'why': text"]),
        ("unsorted", ["sorted"]),
        ("footer", ["Mean,1.2,24"]),
        ("event", ["event and no value: 6"]),
        ("long form", ["'unit'", "'variable'"]),
    ],
)
def test_what_is_left_out_is_said(saved, words):
    notes = said(table(SAVED[saved])[0])
    assert [each for each in words if each not in notes] == []
    assert table(CLEAN)[0].notes == ()


@pytest.mark.parametrize(
    ("header", "form", "names"),
    [
        ("time,450,600", "{},{},{}", ["450", "600"]),
        ("time,Temp (°C),c (µM)", "{},{},{}", ["Temp (°C)", "c (µM)"]),
        ("Time (s) Temp (K) p (Pa)", "{} {} {}", ["Temp (K)", "p (Pa)"]),
        ("% Time (s)   Wall heat (W)   p", "{} {} {}", ["Wall heat (W)", "p"]),
        (",Left,Right\ntime,T,T", "{},{},{}", ["Left T", "Right T"]),
        ("# Time force(pressure)", "{}\t(({} {}))", ["force(pressure)_x", "force(pressure)_y"]),
        ("# Time (total_x total_y)", "{}\t({} {})", ["total_x", "total_y"]),
        (
            "# Probe 0 (1 2 0)\n# Probe 1 (3 2 0)\n# Probe 0 1\n# Time",
            " {} {} {}",
            ["Probe_0", "Probe_1"],
        ),
        ("t,u", '{},"[{}, {}]"', ["u_x", "u_y"]),
        ("t,z", "{},({}+{}j)", ["z_real", "z_imag"]),
        (
            'TITLE = "probe"\nVARIABLES = "Time" "Lift force"\n"Drag"\nZONE T="a"',
            "{} {} {}",
            ["Lift force", "Drag"],
        ),
        ("", "{} {} {}", ["1", "2"]),
    ],
)
def test_names(header, form, names):
    (trajectory,) = table(f"{header}\n{rows(form)}".encode("cp1252"))
    assert (trajectory.names, trajectory.times.tolist()) == (names, TIMES)
    assert trajectory.states.tolist() == VALUES


@pytest.mark.parametrize("seed", range(60))
def test_any_layout_reads_back(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    length, width = random.integers(4, 30), random.integers(1, 5)
    values = random.normal(size=(length, width)) * 10.0 ** random.integers(-9, 9, width)
    names = list(random.permutation(["p", "T", "größe", "x", "flow_rate"])[:width])
    separator, mark = pick(",", ";", "\t", " ", "|"), pick(".", ",")
    mark = "." if separator == "," else mark
    values[random.integers(1, length), random.integers(width)] = np.nan
    frame, steps = pd.DataFrame(values, columns=names), np.arange(length)
    stamps = pd.Timestamp("2024-02-27 20:00") + pd.to_timedelta(steps, "h")
    clock, step = pick(
        ({pick("time", "t", "elapsed_s", "Zeit"): steps / 4}, 0.25),
        (
            {
                "when": stamps.strftime(
                    pick("%Y-%m-%dT%H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p")
                )
            },
            1 / 24,
        ),
        ({"Date": stamps.strftime("%d/%m/%Y"), "Time": stamps.strftime("%H:%M:%S")}, 1 / 24),
    )
    for name, column in (clock | pick({}, {"site": "north"}, {"record": steps + 7})).items():
        frame.insert(random.integers(frame.shape[1] + 1), name, column)
    gap = pick("NaN", "NA") if separator == " " else pick("", "NaN", "#N/A")
    lines = (
        frame.iloc[:: pick(1, -1)]
        .to_csv(sep=separator, decimal=mark, na_rep=gap, index=False, quoting=pick(0, 1))
        .splitlines()
    )
    lines[1:1] = pick([], [separator.join(["[kg]"] * frame.shape[1])])
    lines[:0] = pick(
        [], ["Bench 3", ""], ["# by me, on 2024-01-01"], [f"Rate{separator}5", f"Gain{separator}2"]
    )
    lines += pick([], [""], ["End of data"])
    (trajectory,) = table(
        pick("\n", "\r\n").join(lines).encode(pick("utf-8", "utf-8-sig", "cp1252", "utf-16"))
    )
    assert trajectory.names == names
    np.testing.assert_allclose(trajectory.times, steps * step, atol=1e-12)
    np.testing.assert_allclose(trajectory.states, values, rtol=1e-10)


@pytest.mark.parametrize(
    ("names", "units"),
    [
        ("Date,Time,pos,force,status", ",,m,N,"),
        ("Date,Time,pos,force,status", ",,m,N"),
        ("Date,Time,pos,force,status", "-,-,m,N,"),
        ("Timestamp,pos,force,status", "-,m,N,-"),
    ],
)
def test_units_stay_under_their_names(names, units):
    body = "".join(f"2026-03-14,10:0{n}:00,{A[n]},{B[n]},OK\n" for n in range(6))
    found = table(f"{names}\n{units}\n{body}")[0].layout.units
    assert (found.get("pos"), found.get("force")) == ("m", "N")


def dates(form, start="2024-01-01", step="D", zone=None):
    return pd.date_range(start, periods=N, freq=step, tz=zone).strftime(form)


NIGHT, AUTUMN = ("2024-01-31 23:40", "min"), ("2024-10-26", "h", "Europe/Berlin")
MINUTE, MONTH = 1 / 1440, 365.2425 / 12
CLOCKS = {
    "beside a temperature": ({"T": 300 + A, "elapsed_s": np.arange(N) * 2}, 2),
    "beside a cooling": (
        {"T (K)": 300 + np.exp(-np.arange(N) / 9), "Elapsed time (s)": np.arange(N)},
        1,
    ),
    "beside a small t": ({"t": 280 + A, "stamp": dates("%F")}, 1),
    "a capital T": ({"T": np.arange(N) / 4}, 0.25),
    "unnamed": ({"tau": np.arange(N) / 4}, 0.25),
    "an interval": ({"Ts": [4] + [None] * (N - 1)}, 4),
    "rows": ({}, 1),
    "two clocks": ({"time_s": np.arange(N) * 60, "time_min": np.arange(N)}, 60),
    "midnight": ({"time": dates("%T", *NIGHT)}, 60),
    "am and pm": ({"time": dates("%I:%M %p", *NIGHT)}, 60),
    "hours and minutes": ({"time": dates("%H:%M", *NIGHT)}, 60),
    "minutes and seconds": ({"time": [f"{n // 6:02}:{n % 6}0.0" for n in range(N)]}, 10),
    "durations": ({"time": pd.to_timedelta(np.arange(N), "h")}, 3600),
    "date and clock": ({"Date": dates("%m/%d/%Y", *NIGHT), "Time": dates("%T", *NIGHT)}, MINUTE),
    "date and hour": ({"date": dates("%F", step="h"), "hour": np.arange(N) % 24}, 1 / 24),
    "parts": (
        {
            n: dates(f"%{f}", *NIGHT)
            for n, f in zip(["YY", "MM", "DD", "hh", "mm"], "YmdHM", strict=True)
        },
        MINUTE,
    ),
    "no year": ({"Date/Time": dates("%m/%d  %T", step="h")}, 1 / 24),
    "day of year": ({"Year": dates("%Y", "2023-12-20"), "DOY": dates("%j", "2023-12-20")}, 1),
    "short year first": ({"when": dates("%y/%m/%d %T", "2024-07-20", "6h")}, 0.25),
    "short year last": ({"date": dates("%d/%m/%y")}, 1),
    "month named": ({"date": dates("%d-%b-%y", "2024-05-01")}, 1),
    "month named first": ({"date": dates("%b %d, %Y %H:%M", *NIGHT)}, MINUTE),
    "compact": ({"TIMESTAMP_START": dates("%Y%m%d%H%M", *NIGHT)}, MINUTE),
    "yyyymm": ({"month": dates("%Y%m", step="MS")}, MONTH),
    "mon-yy": ({"month": dates("%b-%y", step="MS")}, MONTH),
    "year and month": ({"year": 2010 + np.arange(N) // 12, "month": 1 + np.arange(N) % 12}, MONTH),
    "offsets": ({"time": dates("%F %T%z", *AUTUMN)}, 1 / 24),
    "zones": ({"time": dates("%F %H:%M %Z", *AUTUMN)}, 1 / 24),
    "local time": ({"time": dates("%F %H:%M", *AUTUMN)}, 1 / 24),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_time_is_found_and_even(clock):
    columns, step = CLOCKS[clock]
    (trajectory,) = table({"a": A, **columns, "b": B})
    np.testing.assert_allclose(np.diff(trajectory.times), step)
    assert trajectory.states[:, [0, -1]].tolist() == np.c_[A, B].tolist()
    assert len(trajectory.names) == 2 + clock.startswith("beside")


def test_codes_and_limits_are_missing_values():
    gaps = np.arange(N) % 9 == 4
    columns = {
        "a": np.where(gaps, -999, A),
        "b": np.where(gaps, "<0.2", B),
        "c": np.arange(N) * 111,
    }
    (trajectory,) = table({"time": np.arange(N), **columns})
    assert np.isnan(trajectory.states).T.tolist() == [[*gaps], [*gaps], [False] * N]
    assert np.isnan(
        table({"t": np.arange(N), "a": np.where(gaps, -999, 5000 * A)}, "wide.csv")[0].states[:, 0]
    ).tolist() == [*gaps]
    assert "-999" in said(trajectory) and "<0.2" in said(trajectory)
    assert lit_node.read("data.csv", missing=[])[0].states[4, 0] == -999
    assert np.isnan(table(CLEAN.replace("35", "ERR"), missing=["ERR", 20, 0])[0].states).sum() == 2


@pytest.mark.parametrize(("separator", "group", "mark"), [";.,", ",,.", "; ,", ";'."])
def test_thousands(separator, group, mark):
    cells = [
        f'{n}{separator}"{x:,}"{separator}0|25'.replace(",", group).replace("|", mark)
        for n, x in enumerate([950, 1600, 12345])
    ]
    (trajectory,) = table("\n".join([separator.join("tab"), *cells]))
    assert trajectory.states.tolist() == [[950, 0.25], [1600, 0.25], [12345, 0.25]]


@pytest.mark.parametrize(
    ("text", "message", "answer", "last"),
    [
        ('t,a\n0,"1,234"\n1,"2,500"\n', "thousands", {"decimal": "."}, [1, 2500]),
        ("t;a\n0;950\n1;2.500\n", "thousands", {"decimal": ","}, [1, 2500]),
        (
            "date,a\n01/02/2024,1\n03/02/2024,2\n",
            "day or the month",
            {"time_format": "%d/%m/%Y"},
            [2, 2],
        ),
        ("time,a\n00:00,1\n01:30,2\n", "minutes and seconds", {"time_format": "%M:%S"}, [90, 2]),
        ("p,q\n1,2\n2,4\n3,6\n", r"\['p', 'q'\]", {"time": "q"}, [6, 3]),
        ("t,a\n0,1\n1,2\n2,inf\n", "infinite", {"missing": "inf"}, [2, np.nan]),
        ("t,a\n0,1\n1,2\n2,OVER\n", "Line 4 .*'OVER'", {"missing": "OVER"}, [2, np.nan]),
        (
            "t,Re,a\n" + "".join(f"{n % 3},{50 + n // 3},{n}\n" for n in range(6)),
            "'Re'",
            {"series": "Re"},
            [2, 2],
        ),
    ],
)
def test_a_question_names_the_option_that_answers_it(text, message, answer, last):
    with pytest.raises(UserError, match=message) as raised:
        table(text)
    assert f"`{next(iter(answer))}`" in str(raised.value)
    trajectory = table(text, **answer)[0]
    np.testing.assert_array_equal([trajectory.times[-1], trajectory.states[-1, 0]], last)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("t,a,b\n", "no row of numbers"),
        (CLEAN + "2,5", "cut short"),
        (CLEAN + "1.5,0,0\n", "Lines 5 and 6 .* same time"),
        (CLEAN.replace("2.25", "2.2.5"), "Line 3 .*not a plain number"),
        (CLEAN.replace("0,1.5", "0,about 1.5"), "Line 2 .*not a plain number"),
        (CLEAN.replace("0,1.5", ",1.5"), "Line 2 .*no time"),
        (CLEAN.replace("2.25", "inf"), "Line 3 .*infinite"),
        (CLEAN.replace("2.25", "2,25"), "Line 3 .*more cells"),
        (CLEAN.replace("2.25", '"2.25'), "Line 3 .*quote"),
        (CLEAN.replace("2.25,", "").replace(",", " "), "Line 3 .*lacks a cell"),
        ("T,p\n300,2\n340,1\n350,3\n", "which column"),
        ("t,a,a\n0,1,2\n1,2,3\n", "more than one column"),
        ("t,a\n" + BODY, "fewer names"),
        (bytes(range(256)) * 9, "data.csv"),
        (b"PK\x03\x04 and no more", "whole workbook"),
        (b"PAR1 and no more", "whole Parquet"),
    ],
)
def test_broken_tables_name_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        table(text)


@pytest.mark.parametrize("order", ["by animal", "by time"])
def test_series_with_times_of_their_own(order):
    times = np.sort(np.random.default_rng(1).uniform(0, 6, (4, 10))).ravel()
    dose = np.repeat([1, 2.5, 4, 7], 10)
    frame = pd.DataFrame(
        {
            "mouse": np.repeat(list("ABCD"), 10),
            "time": times,
            "dose": dose,
            "w": dose * np.exp(-times / 9),
        }
    )
    found = table(frame.sort_values("mouse" if order == "by animal" else "time").to_dict("list"))
    found.sort(key=lambda each: each.name)
    assert [(each.name, each.inputs[0, 0]) for each in found] == [
        ("mouse_A", 1),
        ("mouse_B", 2.5),
        ("mouse_C", 4),
        ("mouse_D", 7),
    ]
    np.testing.assert_allclose(np.concatenate([each.states[:, 0] for each in found]), frame.w)


@pytest.mark.parametrize(
    ("labels", "count"),
    [
        ({}, 4),
        ({"shot": np.arange(N) // 10}, 4),
        ({"drug": np.repeat(["on", "off"], 20), "replicate": np.arange(N) // 10 % 2}, 4),
    ],
)
def test_series_that_share_their_times(labels, count):
    found = table({**labels, "t": np.arange(N) % 10, "x": A, "y": B})
    assert [each.states.tolist() for each in found] == np.c_[A, B].reshape(count, -1, 2).tolist()


def test_phases_of_one_run_are_no_series():
    assert (
        len(table({"t": np.arange(N), "phase": np.repeat(["heat", "cool"] * 2, 10), "a": A})) == 1
    )


def test_workbooks():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the run"])
    for title, scale in ("first", 1), ("second", 2):
        sheet = book.create_sheet(title)
        for row in [], [None, "time", "a"]:
            sheet.append(row)
        for n in range(4):
            sheet.append([None, datetime.timedelta(hours=10 * n), scale * (1.234 + n)])
            sheet.cell(sheet.max_row, 2).number_format = "[h]:mm:ss" if scale == 1 else "h:mm"
    book.save("data.xlsx")
    with pytest.raises(UserError, match=r"`sheet` to one of \['first', 'second'\]"):
        lit_node.read("data.xlsx")
    for title, scale in ("first", 1), ("second", 2):
        (trajectory,) = lit_node.read("data.xlsx", sheet=title)
        assert trajectory.times.tolist() == [0, 36000, 72000, 108000]
        np.testing.assert_allclose(trajectory.states[:, 0], scale * (1.234 + np.arange(4)))


@pytest.mark.parametrize("suffix", ["parquet", "feather", "excel"])
def test_a_data_frame_in_its_own_types(suffix):
    frame = pd.DataFrame(
        {"a": A, "on": A > 0}, pd.date_range("2024-01-01", periods=N, freq="12h", name="when")
    )
    name = f"data.{suffix}".replace("excel", "xlsx")
    getattr(frame, f"to_{suffix}")(name)
    (trajectory,) = lit_node.read(name, inputs="on")
    assert trajectory.times.tolist() == (np.arange(N) / 2).tolist()
    assert np.c_[trajectory.states, trajectory.inputs].tolist() == np.c_[A, A > 0].tolist()


def test_a_folder_or_pattern_is_several_trajectories():
    Path("runs").mkdir()
    for number in (10, 2):
        Path(f"runs/run{number}.out").write_text(CLEAN.replace("a,b", "x,y"))
    Path("runs/README.txt").write_text("Two runs.")
    for path in ("runs", "runs/*.out"):
        assert [each.name for each in lit_node.read(path)] == ["run2", "run10"]


@needs_shared
@pytest.mark.parametrize("name", ["U", "p", "forces.dat", "coefficient.dat"])
def test_openfoam_tables(name):
    path = SHARED / "exports" / "foam" / name
    numbers = np.loadtxt(path.read_text().replace("(", " ").replace(")", " ").splitlines())
    (trajectory,) = lit_node.read(path)
    np.testing.assert_allclose(np.c_[trajectory.times, trajectory.states], numbers, rtol=1e-14)


@needs_shared
def test_the_cascaded_tanks():
    path = SHARED / "measured" / "tanks.csv"
    (trajectory,) = lit_node.read(path)
    assert trajectory.times.tolist() == list(range(0, 4096, 4))
    np.testing.assert_allclose(
        trajectory.states, np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))
    )
