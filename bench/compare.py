"""Runs Moonwire, raw sockets, UCX and Mooncake in turn on one pattern, and prints the ratios.

Everything runs in a network namespace of its own, with only loopback, because Mooncake listens on
every interface. There, all contenders get the congestion control that Moonwire picks for itself.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

OPERATIONS = ("write", "read")


@dataclass(frozen=True)
class Shape:
    label: str
    block_size: int
    batch_size: int


SHAPES = (
    Shape("4 KiB x 128", 4096, 128),
    Shape("64 KiB x 128", 65536, 128),
    Shape("8 MiB x 1", 8 << 20, 1),
)
ONE_PAGE = Shape("4 KiB x 1", 4096, 1)
TINY_ENTRIES = Shape("256 B x 655,360", 256, 655360)


@dataclass(frozen=True)
class Result:
    gb_s: float
    p50_us: float
    p99_us: float


@dataclass(frozen=True)
class Contender:
    """Several with one name are variants, of which the best counts."""

    name: str
    command: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)

    def run(self, operation: str, shape: Shape, seconds: float) -> Result:
        values = {
            "operation": operation,
            "block": shape.block_size,
            "batch": shape.batch_size,
            "seconds": seconds,
        }
        command = [part.format(**values) for part in self.command]
        done = subprocess.run(
            command, env=os.environ | self.environment, capture_output=True, text=True, timeout=120
        )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        report = json.loads(done.stdout.splitlines()[-1])
        if not report["verified"]:
            sys.exit(f"{' '.join(command)} moved wrong data")
        latency = report["latency_us"]
        return Result(report.get("throughput_gb_s", 0), latency["p50"], latency.get("p99", 0))


def moonwire(name: str, build: Path, *flags: str) -> Contender:
    shape = ("--operation={operation}", "--block_size={block}", "--batch_size={batch}")
    command = (str(build / "bin/moonwire"), "bench", "--json", "--duration={seconds}")
    return Contender(name, (*command, *shape, *flags))


def driver(
    name: str, program: list[Path], variant: str = "", **environment: str
) -> list[Contender]:
    if not all(path.exists() for path in program):
        return []
    arguments = ("{operation}", "{block}", "{batch}", "{seconds}", variant)
    return [Contender(name, (*map(str, program), *arguments), environment)]


def in_python(
    name: str, build: Path, script: str, variant: str = "", **environment: str
) -> list[Contender]:
    """Runs a script on our own packages, with the interpreter that Mooncake's wheel has too."""
    program = [Path(sys.executable), Path(__file__).parent / script]
    return driver(name, program, variant, PYTHONPATH=str(build / "python"), **environment)


def tcp_contenders(build: Path) -> list[Contender]:
    raw, ucx = [build / "bin/bench_raw_tcp"], [build / "bin/bench_ucx"]
    mooncake = [build / "env/mooncake/bin/python", Path(__file__).parent / "python_driver.py"]
    pooled = {"MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": "1048576"}
    over_tcp = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    large_segments = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
    return [
        moonwire("Moonwire", build, "--protocol=tcp", "--allocator=system"),
        *driver("raw sockets", raw, "spin"),
        *driver("raw sockets", raw, "2"),
        *driver("UCX", ucx, **over_tcp),
        *driver("UCX, 256 KiB segments", ucx, **over_tcp, **large_segments),
        *in_python("Moonwire's drop-in", build, "python_driver.py", MC_FORCE_TCP="1"),
        *driver("Mooncake, tuned", mooncake, **pooled),
        *driver("Mooncake, tuned", mooncake, "polite", **pooled),
    ]


class Tournament:
    """Gives every contender one run of a case before any has its next."""

    def __init__(self, rounds: int, seconds: float) -> None:
        self.rounds = rounds
        self.seconds = seconds
        self.medians: dict[tuple[str, str, Shape], Result] = {}

    def play(self, operation: str, entrants: list[tuple[Contender, Shape]]) -> None:
        runs: dict[int, list[Result]] = defaultdict(list)
        for number in range(self.rounds):
            if sys.stderr.isatty():
                label = f"{operation} {entrants[0][1].label}, round {number + 1} of {self.rounds}"
                print(f"\r\033[K{label}\r", end="", file=sys.stderr)
            for index, (contender, shape) in enumerate(entrants):
                runs[index].append(contender.run(operation, shape, self.seconds))
        for index, (contender, shape) in enumerate(entrants):
            median = Result(
                statistics.median(run.gb_s for run in runs[index]),
                statistics.median(run.p50_us for run in runs[index]),
                statistics.median(run.p99_us for run in runs[index]),
            )
            key = (contender.name, operation, shape)
            self.medians[key] = max(median, self.medians.get(key, median), key=lambda r: r.gb_s)

    def rates(self, name: str) -> list[float]:
        return [self.medians[name, op, shape].gb_s for op in OPERATIONS for shape in SHAPES]


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    rows = [[title, *header], *rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    rows.insert(1, ["-" * width for width in widths])
    print()
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)


def judge(value: float, target: float, unit: str = "x", at_most: bool = False) -> str:
    met = value <= target if at_most else value >= target
    return f"{value:.2f}{unit} ({'' if met else 'MISSED '}{'<=' if at_most else '>='} {target:g})"


def print_throughput(
    title: str,
    games: Tournament,
    contenders: list[Contender],
    comparisons: list[tuple[str, str, tuple[float, ...]]],
) -> None:
    """A comparison is ours, theirs, and the target for each shape if there is one."""
    names = list(dict.fromkeys(contender.name for contender in contenders))
    header = [f"{operation} {shape.label}" for operation in OPERATIONS for shape in SHAPES]
    rates = [[name, *(f"{rate:.2f}" for rate in games.rates(name))] for name in names]
    print_table(f"{title}, GB/s", header, rates)
    rows = []
    for ours, theirs, targets in comparisons:
        if theirs not in names:
            rows.append([f"{ours} / {theirs}", *["not installed"] * len(header)])
            continue
        ratios = [a / b for a, b in zip(games.rates(ours), games.rates(theirs), strict=True)]
        cells = [
            judge(ratio, targets[column % len(SHAPES)]) if targets else f"{ratio:.2f}x"
            for column, ratio in enumerate(ratios)
        ]
        rows.append([f"{ours} / {theirs}", *cells])
    print_table("Ratio (target)", header, rows)


def compare_tcp(build: Path, games: Tournament) -> None:
    contenders = tcp_contenders(build)
    ours, spinning_sockets = contenders[:2]
    for operation in OPERATIONS:
        for shape in SHAPES:
            extra = [(ours, TINY_ENTRIES)] if shape is SHAPES[1] else []
            games.play(operation, [(contender, shape) for contender in contenders] + extra)
        games.play(operation, [(ours, ONE_PAGE), (spinning_sockets, ONE_PAGE)])
    comparisons: list[tuple[str, str, tuple[float, ...]]] = [
        (ours.name, "Mooncake, tuned", (15, 2.5, 2)),
        ("Moonwire's drop-in", "Mooncake, tuned", (15, 2.5, 2)),
        (ours.name, "UCX", (5, 1.5, 1.3)),
        (ours.name, "UCX, 256 KiB segments", ()),
        (ours.name, "raw sockets", ()),
    ]
    print_throughput("TCP", games, contenders, comparisons)

    columns = []
    for operation in OPERATIONS:
        page, large, medium, tiny = (
            games.medians[ours.name, operation, shape]
            for shape in (ONE_PAGE, SHAPES[2], SHAPES[1], TINY_ENTRIES)
        )
        raw = games.medians[spinning_sockets.name, operation, ONE_PAGE]
        latency = judge(page.p50_us / raw.p50_us, 1.5, at_most=True)
        columns.append(
            [
                f"{page.p50_us:.1f} / {raw.p50_us:.1f} us = {latency}",
                judge(large.p99_us / 1000, 10, " ms", at_most=True),
                f"{tiny.gb_s:.2f} GB/s = {judge(tiny.gb_s / medium.gb_s, 0.25)}",
            ]
        )
    labels = ["One 4 KiB, p50 / raw sockets", "8 MiB, p99", f"{TINY_ENTRIES.label} / 64 KiB x 128"]
    print_table("TCP", list(OPERATIONS), [list(row) for row in zip(labels, *columns, strict=True)])


def compare_shm(build: Path, games: Tournament) -> None:
    ucx = [build / "bin/bench_ucx"]
    mapped = moonwire("Engine's memory", build, "--protocol=shm", "--allocator=engine")
    pulled = moonwire("Caller's memory", build, "--protocol=shm", "--allocator=system")
    over_tcp = moonwire("Over TCP", build, "--protocol=tcp", "--allocator=system")
    ucx_shared = driver("UCX, shared", ucx, "allocate", UCX_TLS="posix")
    ucx_attached = driver("UCX, cross-memory", ucx, UCX_TLS="posix,cma")
    copy = (str(build / "bin/bench_raw_copy"), "read", "{block}", "{batch}", "{seconds}")
    one_thread = Contender("One thread of copies", copy)
    contenders = [mapped, one_thread, *ucx_shared, pulled, *ucx_attached]
    for operation in OPERATIONS:
        for shape in SHAPES:
            games.play(operation, [(contender, shape) for contender in contenders])
    games.play("write", [(each, ONE_PAGE) for each in (mapped, *ucx_shared, pulled, over_tcp)])
    comparisons: list[tuple[str, str, tuple[float, ...]]] = [
        (mapped.name, "UCX, shared", (1.2, 1.5, 1.5)),
        (mapped.name, one_thread.name, (0.8, 1.1, 1.1)),
        (pulled.name, "UCX, cross-memory", (2, 1.5, 1.3)),
    ]
    print_throughput("Same host", games, contenders, comparisons)

    rows = []
    for ours, theirs, target in [
        *((mapped, each, 1.0) for each in ucx_shared),
        (pulled, over_tcp, 0.5),
    ]:
        a, b = (games.medians[each.name, "write", ONE_PAGE].p50_us for each in (ours, theirs))
        verdict = judge(a / b, target, at_most=True)
        rows.append([f"{ours.name} / {theirs.name}", f"{a:.2f} / {b:.2f} us = {verdict}"])
    print_table("One 4 KiB write, p50", ["Measured"], rows)


def compare_python(build: Path, games: Tournament) -> None:
    in_c = moonwire("C", build, "--protocol=shm", "--allocator=engine")
    native, drop_in, lists = (
        in_python(variant, build, "python_calls.py", variant)[0]
        for variant in ("native", "drop-in", "lists")
    )
    games.play("write", [(each, ONE_PAGE) for each in (in_c, native, drop_in)])
    games.play("write", [(lists, shape) for shape in (SHAPES[0], TINY_ENTRIES)])
    base = games.medians[in_c.name, "write", ONE_PAGE].p50_us
    rows = []
    for label, layer in (("moonwire", native), ("mooncake.engine", drop_in)):
        call = games.medians[layer.name, "write", ONE_PAGE].p50_us
        verdict = judge(call - base, 3, " us", at_most=True)
        rows.append([f"A call to {label}, less one in C", f"{call:.2f} - {base:.2f} = {verdict}"])
    for shape in (SHAPES[0], TINY_ENTRIES):
        cost = 1000 * games.medians[lists.name, "write", shape].p50_us / shape.batch_size
        verdict = judge(cost, 60, " ns", at_most=True)
        rows.append([f"Each entry in lists of {shape.batch_size:,}", verdict])
    print_table("Python", ["Measured"], rows)


def compare_group(build: Path, games: Tournament) -> None:
    python = build / "env/torch/bin/python"
    if not python.exists():
        print("\nThe group is left out: torch is not installed.")
        return
    cases = {
        "all_reduce, 4 KiB": (f"all_reduce:{4 << 10}", 10),
        "all_reduce, 1 MiB": (f"all_reduce:{1 << 20}", 3),
        "all_reduce, 64 MiB": (f"all_reduce:{64 << 20}", 2.5),
        "all_to_all_single, 8 MiB": (f"all_to_all_single:{8 << 20}", 2),
    }
    command = [python, Path(__file__).parent / "collectives.py", games.rounds, games.seconds]
    command += [case for case, _ in cases.values()]
    rows = [[label] for label in cases]
    for over_tcp in (False, True):
        environment = os.environ | {"PYTHONPATH": str(build / "python")}
        environment |= {"MC_FORCE_TCP": "1"} if over_tcp else {}
        report = json.loads(subprocess.check_output([*map(str, command)], env=environment))
        for row, (case, target) in zip(rows, cases.values(), strict=True):
            ours, theirs = report[case]["moonwire"], report[case]["gloo"]
            verdict = judge(theirs / ours, 1 if over_tcp else target)
            row.append(f"{theirs:,.1f} / {ours:,.1f} us = {verdict}")
    print_table("Two ranks, gloo / Moonwire, p50", ["Same host", "MC_FORCE_TCP"], rows)


def compare_experts(build: Path, games: Tournament) -> None:
    python = build / "env/torch/bin/python"
    if not python.exists():
        print("\nExpert parallelism is left out: torch is not installed.")
        return
    command = [python, Path(__file__).parent / "experts.py", games.rounds, games.seconds]
    command += [128, 7168, 8, 256]
    rows = []
    for path, variables in (("same host", {}), ("MC_FORCE_TCP", {"MC_FORCE_TCP": "1"})):
        environment = os.environ | {"PYTHONPATH": str(build / "python")} | variables
        report = json.loads(subprocess.check_output([*map(str, command)], env=environment))
        for kind, times in report.items():
            gain, cost = times["gloo"] / times["moonwire"], times["moonwire"] / times["copies"]
            ratios = [judge(gain, 5), judge(cost, 2, at_most=True)]
            ratios = [f"{gain:.2f}x", f"{cost:.2f}x"] if variables else ratios
            rows.append([f"{kind}, {path}", *(f"{us:,.0f} us" for us in times.values()), *ratios])
    columns = ["Moonwire", "torch on gloo", "Plain copies", "gloo / Moonwire", "Moonwire / copies"]
    print_table("Dispatch plus combine, two ranks, p50", columns, rows)


def report_footprint(build: Path, games: Tournament) -> None:
    program = build / "bin/bench_footprint"
    runs = [json.loads(subprocess.check_output(program)) for _ in range(games.rounds)]
    cost = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    rows = [
        ["Bookkeeping for each entry", judge(cost["bytes_per_entry"], 64, " B", at_most=True)],
        ["Share of a huge transfer spent in mw_submit", f"{cost['submit_share']:.1%}"],
        ["Idle process, resident", judge(cost["idle_mib"], 16, " MiB", at_most=True)],
        ["Idle process, CPU", f"{cost['idle_cpu_percent']:.2f}%"],
    ]
    print_table("Footprint", ["Measured"], rows)


def report_rails(build: Path, games: Tournament) -> None:
    """No peer runs here: these are Moonwire's own costs, over models that move no bytes."""

    def medians(commands: list[list[str]], key: str) -> list[float]:
        runs: list[list[float]] = [[] for _ in commands]
        for _ in range(games.rounds):
            for command, figures in zip(commands, runs, strict=True):
                figures.append(json.loads(subprocess.check_output(command))[key])
        return [statistics.median(figures) for figures in runs]

    def on_model(operation: str, block: int, blocks: int, *rates: float) -> list[str]:
        numbers = (block, blocks, games.seconds, *rates)
        return [str(build / "bin/bench_rails"), operation, *map(str, numbers)]

    def on_idle_ub(operation: str) -> list[str]:
        tool = Path(__file__).parent.parent / "tests/tools/with-sim"
        command = ["env", f"BUILD={build}", tool, "--alone", "ub", build / "bin/bench_idle_ub"]
        return [str(part) for part in (*command, operation, 8 << 20, 1, games.seconds)]

    def row(label: str, figures: list[float], target: float, unit: str, **how: bool) -> list[str]:
        return [label, *(judge(figure, target, unit, **how) for figure in figures)]

    rows = []
    for shape in SHAPES:
        commands = [on_model(each, shape.block_size, shape.batch_size) for each in OPERATIONS]
        millions = [each / 1e6 for each in medians(commands, "slices_per_core_second")]
        rows.append(row(f"Slices a second on one core, {shape.label}", millions, 2, " M"))
    for label, rates in (("4 x 25", (25, 25, 25, 25)), ("3 x 25 + 6.25", (25, 25, 6.25, 25))):
        for size, block in (("256 MiB", 256 << 20), ("8 MiB", 8 << 20)):
            commands = [on_model(each, block, 1, *rates) for each in OPERATIONS]
            shares = [100 * each / sum(rates) for each in medians(commands, "throughput_gb_s")]
            rows.append(row(f"Of {label} GB/s, one {size} entry at a time", shares, 95, "%"))
    speeds = medians([on_idle_ub(each) for each in OPERATIONS], "throughput_gb_s")
    costs = [(8 << 20) / speed / 1000 for speed in speeds]
    rows.append(row("8 MiB on the do-nothing UB simulator", costs, 80, " us", at_most=True))
    print_table("Rails", list(OPERATIONS), rows)


SECTIONS = {
    "tcp": compare_tcp,
    "shm": compare_shm,
    "rails": report_rails,
    "python": compare_python,
    "group": compare_group,
    "ep": compare_experts,
    "footprint": report_footprint,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=5, help="runs of each case")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a run")
    parser.add_argument("--only", choices=SECTIONS, help="run one section")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp(
            "unshare", ["unshare", "--net", *as_root, sys.executable, *sys.argv, "--isolated"]
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")

    print(f"Medians of {options.rounds} interleaved runs of {options.seconds} s", flush=True)
    games = Tournament(options.rounds, options.seconds)
    for name, section in SECTIONS.items():
        if options.only in (None, name):
            section(options.build, games)


if __name__ == "__main__":
    main()
