"""Arguments and options that several commands take."""

from typing import Annotated

import typer

RunName = Annotated[str, typer.Argument(metavar="RUN", help="The run's name, as `dumpline runs` lists it.")]
NodeName = Annotated[str, typer.Argument(metavar="NODE", help="A node's name, or any part of it that fits no other.")]
DumpPath = Annotated[
    str, typer.Argument(metavar="PATH", help="A dump, a folder above it, one rank, one step, or saved graphs.")
]
Store = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="A folder, redis://... or s3://bucket/prefix. [default: DUMPLINE_STORE, else .dumpline]"
    ),
]
Broker = Annotated[str | None, typer.Option(metavar="URL", help="The workers' Redis. [default: DUMPLINE_BROKER]")]
Upload = Annotated[
    bool | None,
    typer.Option(
        "--upload/--in-place",
        help="Copy the files to the store, or have workers read them where they are. "
        "[default: in place if it is below every live worker's source roots]",
    ),
]
Watchpoints = Annotated[
    str | None, typer.Option(metavar="FILE", help="Watchpoints to check: a YAML or JSON file, or the word recommended.")
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Describe the run. Repeat it for more.")
]
Concurrency = Annotated[
    int | None, typer.Option(metavar="N", help="The most processes to use. [default: one for each core]")
]
Match = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Part of the node's name, in any case; * and ? are wildcards.")
]
Offset = Annotated[int, typer.Option(metavar="N", help="Skip this many results.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Rank = Annotated[int | None, typer.Option(metavar="N", help="Only this rank.")]
Step = Annotated[int | None, typer.Option(metavar="N", help="Only this step.")]
Attempt = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Only this start of the job, from 0, abandoned steps included. [default: its history]"
    ),
]
