"""`slatewise demo`: a real server and the client, on six videos and then on a feed of realistic size."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slatewise.cli import demo_experiment
from slatewise.cli.child_server import child_server
from slatewise_client import Client, Slate, SlatewiseError
from slatewise_client.model.errors import Unavailable

app = typer.Typer(add_completion=False)

# The worked example of Agrawal (2025). The axes are action, comedy and documentary.
GENRES = ("Action", "Action", "Action", "Comedy", "Documentary", "Mixed")
SCORES = (0.9, 0.85, 0.8, 0.7, 0.6, 0.5)
VECTORS = ((1, 0, 0), (0.9, 0.1, 0), (0.8, 0.2, 0), (0, 1, 0), (0, 0, 1), (0.1, 0.5, 0.5))
GENRE_STYLES = {"Action": "red", "Comedy": "yellow", "Documentary": "cyan", "Mixed": "green"}

TOPICS = "ABCDEFGHIJKL"
TOPIC_STYLES = [
    f"{shade}{hue}"
    for shade in ("", "bright_")
    for hue in ("red", "cyan", "yellow", "green", "magenta", "blue")
]
CANDIDATES, DIMENSIONS, SLOTS = 500, 128, 20
TIMED_CALLS = 500
WARM_START_SECONDS = 4


@app.command()
def demo(
    experiment: Annotated[
        bool, typer.Option("--experiment", help="Instead, run and judge an experiment on simulated users.")
    ] = False,
) -> None:
    """See a real server turn a repetitive ranking into a diverse one. Needs no files and no network."""
    console = Console(highlight=False)
    if experiment:
        _show_experiment(console)
        return
    with _client_of_new_server(console) as client:
        _show_videos(console, client)
        _show_feed(console, client)
    console.print("\n[bold]Next[/]")
    console.print("  slatewise demo --experiment    [dim]log and judge an A/B test on simulated users[/]")
    console.print("  slatewise serve                [dim]run your own server, on localhost:50051[/]")
    console.print("  slatewise tune --help          [dim]choose λ from your own logs[/]")


def _show_experiment(console: Console) -> None:
    from slatewise.cli.compare import app as compare

    folder = Path(tempfile.mkdtemp(prefix="slatewise-demo-"))
    config, log, labels = folder / "config.yaml", folder / "decisions", folder / "clicks.csv"
    config.write_text(demo_experiment.CONFIG, encoding="utf-8")
    with _client_of_new_server(console, "--config", str(config), "--decision-log", str(log)) as client:
        console.print(f"\n[bold]An experiment on {demo_experiment.USERS:,} simulated users[/]")
        console.print(demo_experiment.STORY, end="\n\n")
        demo_experiment.serve_users(client, labels)
    compare([str(log), "--labels", str(labels), "--out", str(folder / "compared")], standalone_mode=False)
    console.print("\n[bold]Next[/]")
    for command in demo_experiment.next_steps(folder):
        print(f"  {command}")


@contextmanager
def _client_of_new_server(console: Console, *flags: str) -> Iterator[Client]:
    with ExitStack() as stack:
        address = _start_server(console, stack, flags)
        direct = Client(address, timeout=30, channel_options={"grpc.enable_http_proxy": 0})
        try:
            yield stack.enter_context(direct)
        except SlatewiseError as error:
            raise Unavailable(f"a call to the demo's server failed: {error}") from None


def _start_server(console: Console, stack: ExitStack, flags: Sequence[str]) -> str:
    notice = "A first run compiles the kernels for this CPU, in about half a minute."
    slow = threading.Timer(WARM_START_SECONDS, console.print, [notice])
    started = time.perf_counter()
    slow.start()
    try:
        with console.status("Starting a server"):
            address = stack.enter_context(child_server(*flags))
    finally:
        slow.cancel()
    console.print(f"Started a Slatewise server on {address} in {time.perf_counter() - started:.1f} s.")
    return address


def _show_videos(console: Console, client: Client) -> None:
    console.print("\n[bold]Six videos, three slots[/]")
    console.print("The scorer's three best are all action. Lowering λ trades score for variety.\n")
    videos = [Text(f"{genre} {index}", GENRE_STYLES[genre]) for index, genre in enumerate(GENRES)]
    candidates = Table(box=None, show_header=False, pad_edge=False)
    candidates.add_row("video", *videos)
    candidates.add_row("score", *(f"{score:.2f}" for score in SCORES))
    console.print(candidates)
    slates = {
        f"λ = {weight}" if weight < 1 else "by score": client.rerank(
            SCORES, VECTORS, k=3, relevance_weight=weight, normalization="none"
        )
        for weight in (1, 0.9, 0.8, 0.7, 0.5)
    }
    _print_slates(console, slates, videos, ", ")


def _show_feed(console: Console, client: Client) -> None:
    console.print(
        f"[bold]A generated feed: {CANDIDATES} candidates, {DIMENSIONS} dimensions, {SLOTS} slots[/]"
    )
    console.print("Each letter is one item's topic. The scorer favours topic A.")
    console.print("The last slate adds a cap: no topic twice in any four slots.")
    topics, feed = _generated_feed()
    spaced = {"attributes": {"topic": topics}, "caps": {"attribute": "topic", "max_count": 1, "window": 4}}
    policies: dict[str, dict[str, Any]] = {
        "by score": {"relevance_weight": 1},
        "λ = 0.7 (default)": {},
        "λ = 0.4": {"relevance_weight": 0.4},
        "λ = 0.7 + cap": spaced,
    }
    slates = {name: client.rerank(**feed, **policy) for name, policy in policies.items()}
    _print_slates(console, slates, [Text(TOPICS[topic], TOPIC_STYLES[topic]) for topic in topics], "")
    median, tail = np.percentile([_milliseconds(client, feed) for _ in range(TIMED_CALLS)], [50, 99])
    console.print(f"Latency over {TIMED_CALLS} calls: [bold]p50 {median:.2f} ms[/], p99 {tail:.2f} ms")
    console.print(
        f"[dim]A whole round trip from Python, sending {feed['embeddings'].nbytes // 1000} kB of vectors.[/]"
    )


def _generated_feed() -> tuple[np.ndarray[Any, Any], dict[str, Any]]:
    """Each item's topic, and the request. Items lie near their topic's centre, and share its appeal."""
    random = np.random.default_rng(0)
    topics = random.integers(len(TOPICS), size=CANDIDATES)
    centres = random.normal(size=(len(TOPICS), DIMENSIONS))
    vectors = centres[topics] + random.normal(scale=0.5, size=(CANDIDATES, DIMENSIONS))
    scores = 1 / (1 + topics) ** 0.25 + random.normal(scale=0.15, size=CANDIDATES)
    return topics, {"scores": scores, "embeddings": vectors.astype(np.float32), "k": SLOTS}


def _milliseconds(client: Client, request: dict[str, Any]) -> float:
    started = time.perf_counter()
    client.rerank(**request)
    return 1000 * (time.perf_counter() - started)


def _print_slates(console: Console, slates: dict[str, Slate], names: list[Text], separator: str) -> None:
    table = Table("", "slate", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("diversity", justify="right")
    table.add_column("relevance", justify="right")
    for label, slate in slates.items():
        items = Text(separator).join(names[index] for index in slate.indices)
        table.add_row(
            label, items, f"{slate.measures.diversity:.2f}", f"{slate.measures.relevance_retained:.0%}"
        )
    console.print("", table, "")
