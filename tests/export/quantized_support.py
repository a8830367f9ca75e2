"""The exports of a quantized model, run as a user would run them, without mcdist."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import mcdist
from tests.export.support import compute_json_features, predict_with_onnx

INT32 = np.iinfo(np.int32)
STRICT_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
CORTEX_M0 = [
    "arm-none-eabi-gcc",
    "-mcpu=cortex-m0",
    "-mthumb",
    "-Os",
    "-ffreestanding",
    *STRICT_FLAGS,
]

# It prints the returned number and `out` for each row, in hexadecimal, which needs no division.
PROGRAM = """
#include "model.c"
static const int32_t rows[][MCDIST_COLUMNS] = {ROWS};
static void print(const char *text);

static void show(int32_t number)
{
    char text[10];
    for (int index = 0; index < 8; index++)
        text[index] = "0123456789abcdef"[(uint32_t)number >> (28 - 4 * index) & 15];
    text[8] = ' ';
    text[9] = 0;
    print(text);
}

static void predict_all(void)
{
    for (unsigned index = 0; index < sizeof rows / sizeof *rows; index++) {
        int32_t out[MCDIST_OUTPUTS];
        show(mcdist_predict(rows[index], out));
        for (int k = 0; k < MCDIST_OUTPUTS; k++) show(out[k]);
    }
}
"""
ON_HOST = """
#include <stdio.h>
static void print(const char *text) { fputs(text, stdout); }
int main(void) { predict_all(); return 0; }
"""
# Any exception ends the emulator with a failure.
ON_EMULATOR = """
static void semihost(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static void print(const char *text) { semihost(0x04, text); }
static void reset(void) { predict_all(); semihost(0x18, (void *)0x20026); }
static void fault(void) { semihost(0x18, (void *)0x20023); }
__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = {(void (*)(void))0x20004000, reset, fault, fault};
"""
MEMORY_MAP = "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } }"
DESCRIBE = """
#include <stdio.h>
#include "model.c"
int main(int count, char **texts)
{
    for (int index = 0; index < MCDIST_COLUMNS; index++) {
        printf("%s\\t%d\\t%d", mcdist_columns[index], mcdist_decimals[index], mcdist_gaps[index]);
        for (int word = 1; word < count; word++)
            printf("\\t%d", mcdist_category(index, texts[word]));
        puts("");
    }
}
"""


def run_command(*command, directory=None):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def run_c_program(directory, source, *arguments):
    (directory / "main.c").write_text(source)
    run_command(
        "gcc",
        "-std=c99",
        *STRICT_FLAGS,
        "main.c",
        *arguments,
        "-o",
        "main",
        "-lm",
        directory=directory,
    )
    run_command(str(directory / "main"))


def encode_c_rows(directory, frame, sentinels=()):
    """Return the rows of `frame` in the fixed-point form of `directory`'s model.c."""
    (directory / "describe.c").write_text(DESCRIBE)
    run_command("gcc", "describe.c", "-o", "describe", directory=directory)
    texts = list(pd.unique(frame.select_dtypes(exclude="number").stack().dropna()))
    columns = []
    for line in run_command(str(directory / "describe"), *texts).stdout.splitlines():
        name, decimals, missing_value, *indexes = line.split("\t")
        if frame[name].dtype.kind in "fi":
            values = np.rint(frame[name] * 10.0 ** int(decimals)).clip(INT32.min, INT32.max)
        else:
            values = frame[name].map(dict(zip(texts, map(int, indexes), strict=True)))
        columns.append(
            values.mask(frame[name].isin(sentinels)).fillna(int(missing_value)).to_numpy(np.int64)
        )
    return np.column_stack(columns)


def _write_program(directory, rows, ending):
    table = ",\n".join("{" + ", ".join(map(str, row)) + "}" for row in rows)
    (directory / "main.c").write_text(PROGRAM.replace("ROWS", table) + ending)


def _parse_output(printed, rows):
    texts = np.array([int(word, 16) for word in printed.split()], np.uint32)
    return texts.view(np.int32).reshape(len(rows), -1)


def predict_on_host(directory, rows):
    """For each row, what `mcdist_predict` returned, and then its `out`."""
    _write_program(directory, rows, ON_HOST)
    sanitizers = ["-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    run_command(
        "gcc", "-std=c99", *STRICT_FLAGS, *sanitizers, "main.c", "-o", "main", directory=directory
    )
    return _parse_output(run_command(str(directory / "main")).stdout, rows)


def predict_on_emulator(directory, rows, *libraries):
    """As `predict_on_host`, on the emulated Cortex-M0 of a micro:bit."""
    _write_program(directory, rows, ON_EMULATOR)
    (directory / "map.ld").write_text(MEMORY_MAP)
    linking = ["-nostdlib", "-T", "map.ld", "main.c", *libraries, "-o", "main.elf"]
    run_command(*CORTEX_M0, "-std=c99", *linking, directory=directory)
    machine = ["-M", "microbit", "-display", "none", "-nodefaults", "-semihosting"]
    return _parse_output(
        run_command("qemu-system-arm", *machine, "-kernel", "main.elf", directory=directory).stderr,
        rows,
    )


def measure_flash(directory):
    """The bytes of code and of data on a Cortex-M0. The file is compiled as C++ as well."""
    run_command(*CORTEX_M0, "-x", "c++", "-c", "model.c", directory=directory)
    run_command(*CORTEX_M0, "-std=c99", "-c", "model.c", directory=directory)
    lines = run_command(
        "arm-none-eabi-size", "-A", "model.o", directory=directory
    ).stdout.splitlines()
    sizes = {texts[0]: int(texts[1]) for texts in map(str.split, lines[2:]) if len(texts) == 3}
    assert sizes[".data"] == sizes[".bss"] == 0
    return sizes[".text"], sizes[".rodata"]


def predict_with_quantized_json(path, frame):
    """As `predict_on_host`, by the manual's steps, in Python's unbounded integers."""
    model = json.loads(path.read_text())
    return np.array([_predict_row(model, row) for row in frame.to_dict("records")])


def _clip_magnitude(number, limit):
    return max(-limit, min(number, limit))


def _to_fixed_point(value, decimals):
    return max(INT32.min, min(round(value * 10.0**decimals), INT32.max))


def _compute_dot(weights, activations):
    return sum(weight * value for weight, value in zip(weights, activations, strict=True))


def _compute_levels(model, row):
    count = 2 ** model["input_bits"]
    for column in model["columns"]:
        value = row[column["name"]]
        if "transforms" in column:
            features = compute_json_features(model, column, pd.Series([value]))
            yield from (int(feature[0]) for feature in features)
            continue
        if column["kind"] == "category":
            yield from (count // 2 * (value == known) for known in column["categories"])
            continue
        fixed_point = _to_fixed_point(
            column["fill"] if pd.isna(value) or value in model["missing"] else value,
            column["decimals"],
        )
        above = max(0, min(fixed_point - column["low"], 2 << column["exponent"]))
        yield min(above * column["gain"] * count >> column["exponent"] + 4, count - 1)


def _compute_node_scores(model, members, levels):
    largest, scores = model["largest"], [0] * len(members[0]["multipliers"])
    activation = {
        "sign": lambda total: 1 if total > 0 else -1,
        "step": lambda total: int(total > 0),
        "relu": lambda total: min(max(total, 0) >> model["unit_shift"], largest["signal"]),
    }[model["activation"]]
    for member in members:
        (*hidden, output), activations = member["layers"], levels
        for layer in hidden:
            units = zip(layer["weights"], layer["biases"], strict=True)
            activations = [
                activation(_compute_dot(weights, levels) + bias) for weights, bias in units
            ]
        for index, multiplier in enumerate(member["multipliers"]):
            total = _clip_magnitude(
                _compute_dot(output["weights"][index], activations), largest["total"]
            )
            part = (total * multiplier >> model["shift"]) + output["biases"][index]
            scores[index] = _clip_magnitude(scores[index] + part, largest["score"])
    return scores


def _predict_row(model, row):
    levels = list(_compute_levels(model, row))
    nodes = [_compute_node_scores(model, members, levels) for members in model["nodes"]]
    if not model["classes"]:
        bases = [target["base"] for target in model["targets"]]
        return [0, *np.add(nodes[0], bases)]
    decision = model["decision"]
    scores = decision["offsets"][:] if model["tree"] else [0, *nodes[0]][-len(model["classes"]) :]
    for split, (odds,) in zip(model["tree"], nodes, strict=False):
        correction = (max(384 - abs(odds), 0) ** 3 >> 10) * 76 >> 16
        for side, toward in (("left", -odds), ("right", odds)):
            for index in split[side]:
                scores[index] = _clip_magnitude(
                    scores[index] + min(toward, 0) - correction, model["largest"]["score"]
                )
    if not (costs := decision["costs"]):
        return [np.argmax(scores), *scores]
    expected = [0] * len(scores)
    for score, factors, names in zip(scores, costs["factors"], costs["columns"], strict=True):
        halvings, part = divmod(max(scores) - score, 64)
        power = 2**20 - part * (11008 - 44 * part) >> halvings + costs["power_shift"]
        for index, (factor, name) in enumerate(zip(factors, names, strict=True)):
            expected[index] += (
                power * factor * (_to_fixed_point(row[name], costs["decimals"]) if name else 1)
            )
    return [expected.index(min(expected)), *scores]


def assert_quantized_exports_agree(run, frame, directory, includes_c=True):
    """Assert that each export of a regression `run` gives exactly its predictions for `frame`."""
    expected = run.predict(frame)[:, None]
    for name in ("json", "onnx", *["c"] * includes_c):
        mcdist.export_model(run, directory / f"model.{name}")
    assert np.array_equal(predict_with_onnx(directory / "model.onnx", frame)[1], expected)
    model = json.loads((directory / "model.json").read_text())
    results = predict_with_quantized_json(directory / "model.json", frame)
    assert np.array_equal(results[:, 1:] / 10.0 ** model["targets"][0]["decimals"], expected)
    if includes_c:
        rows = encode_c_rows(directory, frame, model["missing"])
        assert np.array_equal(predict_on_host(directory, rows), results)
