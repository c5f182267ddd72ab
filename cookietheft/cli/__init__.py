"""The `cookietheft` command. Each command imports what it needs, so that `--help` is fast."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cookietheft.cli.options import (
    CORPUS_OPTIONS,
    METHOD_OPTIONS,
    TRANSFER_OPTIONS,
    add_options,
    build_corpus_spec,
    build_study_options,
    resolve_model_option,
)
from cookietheft.errors import UserError, handle_user_errors
from cookietheft.paths import EXPORT

app = typer.Typer(
    help="Detect Alzheimer's disease from transcripts of speech. A research tool, not a diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print transcripts held in local variables
)
MixOption = Annotated[
    bool,
    typer.Option(
        "--mix", help="Allow ASR transcripts with a model that was trained on manual transcripts, or the reverse."
    ),
]
AcrossLanguagesOption = Annotated[
    bool, typer.Option("--across-languages", help="Test a cross-lingual or multilingual model in another language.")
]
CustomMethodsOption = Annotated[
    Path | None, typer.Option(help="The methods/ directory, for a model that uses a custom method.")
]


@app.command()
@add_options(Corpus=CORPUS_OPTIONS, Methods=METHOD_OPTIONS, Transfer=TRANSFER_OPTIONS)
def init(directory: Path, **options: Any) -> None:
    """Create a study directory. Without --corpus, it contains the synthetic demo."""
    from cookietheft.study.create import create_study

    create_study(directory.resolve(), build_study_options(options))
    print(f"Created the study. Next: cd {shlex.quote(str(directory))} && cookietheft run")


@app.command()
@add_options(Corpus=CORPUS_OPTIONS, Methods=METHOD_OPTIONS, Transfer=TRANSFER_OPTIONS)
def add(
    to: Annotated[str | None, typer.Option(help="The study's corpus to extend. The default is every corpus.")] = None,
    external: Annotated[
        bool, typer.Option("--external", help="Use --corpus only as an external test set for the fitted models.")
    ] = False,
    across_languages: AcrossLanguagesOption = False,
    **options: Any,
) -> None:
    """Add a corpus or methods to the current study."""
    from cookietheft.cli.study_session import open_study
    from cookietheft.study.create import extend_study

    study_options = build_study_options(
        options | {"to": to, "external": external, "across_languages": across_languages}
    )
    with open_study() as root:
        extend_study(root, study_options)
    print("Updated params.yaml. Next: cookietheft run")


@app.command()
def remove(
    name: Annotated[str, typer.Argument(help="A question (an entry of `corpora`) or a method.")],
    corpus: Annotated[str | None, typer.Option("--from", help="Remove the method only from this question.")] = None,
) -> None:
    """Remove a question or a method from the current study, with its runs and outputs."""
    from cookietheft.cli.study_session import open_study
    from cookietheft.study.removal import remove_from_study

    with open_study() as root:
        print(*remove_from_study(root, name, corpus), "Updated params.yaml. Next: cookietheft run", sep="\n")


@app.command()
@add_options(Corpus=CORPUS_OPTIONS)
def check(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    show: Annotated[
        str | None, typer.Option(help="Print the exact text that the models will read from this file.")
    ] = None,
    write_table: Annotated[
        Path | None,
        typer.Option(help="Write the inferred metadata as a CSV file, which you can correct and pass as --labels."),
    ] = None,
    **options: Any,
) -> None:
    """Read a corpus and print a summary of its contents, without running a model."""
    from cookietheft.cli import inspection
    from cookietheft.corpora.audio import validate_recordings
    from cookietheft.corpora.loader import read_corpus
    from cookietheft.corpora.metadata import metadata_export

    spec = build_corpus_spec(options | {"corpus": options["corpus"] or (show and Path(show))})
    if spec is None:
        raise UserError("missing option --corpus: pass the corpus to check as --corpus PATH")
    if show:
        print(inspection.format_parsed_transcript(show, spec))
        return
    if write_table:
        metadata_export.write_corpus_table(write_table.expanduser(), spec, options["exclude"] or ())
        print(f"Wrote {write_table}, which is patient data. Correct it, and pass it as --labels.", file=sys.stderr)
    corpus = read_corpus(spec, options["exclude"] or ())
    corpus.validate_exclusions_matched()
    validate_recordings(corpus, spec)
    print(
        json.dumps(inspection.build_inspection_json(corpus), indent=2)
        if as_json
        else inspection.format_inspection_text(corpus)
    )


@app.command()
def transcribe(
    recordings: Annotated[list[Path], typer.Argument(help="Recordings, or directories of recordings.")],
    language: Annotated[str, typer.Option(help=CORPUS_OPTIONS["language"].help)],
    voices: Annotated[
        str,
        typer.Option(
            help=f"{CORPUS_OPTIONS['voices'].help} `two` writes a draft of a conversation between two speakers."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The output directory.")],
    recogniser: Annotated[str | None, typer.Option(help=CORPUS_OPTIONS["recogniser"].help)] = None,
    participant: Annotated[str | None, typer.Option(help="The participant's name in the speaker-turn files.")] = None,
) -> None:
    """Write a draft CHAT file for each recording, for manual correction. Existing files are never overwritten."""
    from cookietheft.params import ASRSpec
    from cookietheft.recordings.transcription import write_transcripts

    asr_options = {"language": language, "voices": voices, "participant": participant}
    asr_options |= {"recogniser": resolve_model_option(recogniser)} if recogniser else {}
    for line in write_transcripts(recordings, ASRSpec.parse(asr_options, "options"), out):
        print(line, flush=True)


@app.command()
def locate(paths: Annotated[list[Path], typer.Argument(help="Your copies of the study's corpora and tables.")]) -> None:
    """Record the paths of the study's inputs on this machine. No tracked file changes."""
    from cookietheft.cli.study_session import open_study
    from cookietheft.study.inputs import locate_inputs

    local_paths = [path.expanduser().resolve() for path in paths]
    with open_study(upgrade=False) as root:  # a migration may need the corpora
        print(*locate_inputs(root, local_paths), sep="\n")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Distribute folds, permutations and shards over this many local workers.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Distribute them over the Dask cluster at this address.")
    ] = None,
) -> None:
    """Validate the study and update its results. Other arguments are passed to `dvc repro`."""
    from cookietheft.cli.study_session import open_study, run_study
    from cookietheft.runtime.workers import configure_workers

    configure_workers(workers, scheduler)
    with open_study() as root:
        raise typer.Exit(run_study(root, context.args))


@app.command()
def compare(
    revisions: Annotated[
        list[str] | None,
        typer.Argument(
            help="Experiments or commits, with the baseline first. One alone is compared with HEAD. "
            "The default is HEAD, its experiments and the workspace.",
            show_default=False,
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Compare experiments by their cached held-out scores, and correct the best for having been selected."""
    from cookietheft.experiments import formatting
    from cookietheft.experiments.comparison import compare_revisions
    from cookietheft.runtime.outputs import get_current_study_root

    if as_json and markdown:
        raise UserError("--json and --markdown are mutually exclusive; pass only one")
    report = compare_revisions(get_current_study_root(), revisions or [])
    if as_json:
        print(json.dumps(formatting.build_json(report), indent=2))
        for note in report.notes:
            print(note, file=sys.stderr)
    else:
        print(formatting.format_markdown(report) if markdown else formatting.format_text(report))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model directory under a study's data/models.")],
    files: Annotated[list[Path], typer.Argument(help="Transcripts, recordings, or directories that contain them.")],
    explain: Annotated[bool, typer.Option("--explain", help="Write an HTML page that explains each score.")] = False,
    page: Annotated[Path, typer.Option(help="The output path for --explain.")] = Path("explanation.html"),
    methods: CustomMethodsOption = None,
    voices: Annotated[
        str | None,
        typer.Option(
            help="The speakers in the recordings. Defaults to the model's setting, with `one` for `confirmed`."
        ),
    ] = None,
    mix: MixOption = False,
    monologue: Annotated[bool, typer.Option("--monologue", help=CORPUS_OPTIONS["monologue"].help)] = False,
    speakers: Annotated[str, typer.Option(help=CORPUS_OPTIONS["speakers"].help, show_default=False)] = "",
    task: Annotated[
        str | None, typer.Option(help="The model's task that the files belong to, if their names do not identify it.")
    ] = None,
    audio: Annotated[
        Path | None, typer.Option(help="The directory of the transcripts' recordings, if they are stored elsewhere.")
    ] = None,
    speaker_id: Annotated[
        str | None,
        typer.Option(
            help="A regular expression for the participant's id, or `folder`, to give the change over visits."
        ),
    ] = None,
    same_person: Annotated[
        bool, typer.Option("--same-person", help="Treat the files as one participant's visits, in the order given.")
    ] = False,
) -> None:
    """Score new transcripts, and print the predictions as CSV."""
    from cookietheft.prediction.change import add_change_columns, validate_visit_options
    from cookietheft.prediction.model import RESEARCH_USE_NOTICE, load_model
    from cookietheft.runtime.outputs import record_output, validate_output_path
    from cookietheft.runtime.spreadsheets import format_csv

    validate_visit_options(files, speaker_id, same_person)
    if explain:
        validate_output_path(page, "--page")
    detector = load_model(model, methods)
    table = detector.read_files(files, voices, mix, monologue=monologue, speakers=speakers, task=task, audio=audio)
    predictions = detector.predict_table(table)
    print(format_csv(add_change_columns(predictions, detector.card, speaker_id, same_person)), end="", flush=True)
    print(RESEARCH_USE_NOTICE, file=sys.stderr)
    if explain:
        from cookietheft.prediction.explain import write_explanation

        write_explanation(page, detector, predictions, table)
        record_output(page, model)
        print(f"Wrote {page}.", file=sys.stderr)
    if unreadable_count := table["is_unreadable"].sum():
        raise UserError(f"{unreadable_count} of the files could not be read; the `note` column says why")


@app.command()
@add_options(Corpus=CORPUS_OPTIONS)
def validate(
    model: Annotated[Path, typer.Argument(help="A fitted model's directory.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    page: Annotated[Path, typer.Option(help="The output path for the report.")] = Path("validation.html"),
    recalibrate: Annotated[
        Path | None,
        typer.Option(help="Also write a copy of the model, recalibrated for this corpus, to this directory."),
    ] = None,
    methods: CustomMethodsOption = None,
    mix: MixOption = False,
    across_languages: AcrossLanguagesOption = False,
    **options: Any,
) -> None:
    """Test a fitted model on a labelled corpus, and write a report of aggregate results."""
    from cookietheft.prediction.model import load_model
    from cookietheft.prediction.validate import run_external_validation
    from cookietheft.runtime.outputs import record_output, validate_output_path

    if (spec := build_corpus_spec(options)) is None:
        raise UserError("missing option --corpus: pass the corpus to test the model on as --corpus PATH")
    validate_output_path(page, "--page", is_private=False)
    if recalibrate:
        validate_output_path(recalibrate, "--recalibrate", is_directory=True)
    validation = run_external_validation(
        load_model(model, methods), spec, options["exclude"] or (), mix, across_languages
    )
    if recalibrate:
        validation.recalibrate(recalibrate.expanduser())
        record_output(recalibrate, model)
        print(f"Wrote the recalibrated model {recalibrate}. It is patient data.", file=sys.stderr)
    validation.write_page(page)
    print(json.dumps(validation.build_summary(), indent=2) if as_json else validation.format_text())
    print(f"Wrote {page}.", file=sys.stderr)


@app.command()
def export(
    out: Annotated[Path | None, typer.Option(help="The output directory. The default is data/export.")] = None,
) -> None:
    """Write a CSV file for each corpus, with one row per transcript. The files are patient data."""
    from cookietheft.cli.study_session import open_study
    from cookietheft.study.export import export_tables

    output_directory = out.expanduser().resolve() if out else None
    with open_study() as root:
        for path in export_tables(root, output_directory or root / EXPORT):
            print(f"Wrote {path}. It is patient data: protect it as you protect the transcripts.")


@app.command()
def forget(
    people: Annotated[
        list[str] | None, typer.Argument(help="Each participant's id, or the name of one of their files.")
    ] = None,
    corpus: Annotated[
        str | None, typer.Option("--from", help="The study's corpus that contains the participants.")
    ] = None,
) -> None:
    """Exclude participants who withdrew, and delete all data that the study derived from transcripts."""
    from cookietheft.cli.study_session import open_study
    from cookietheft.study.withdrawal import withdraw_participants

    with open_study() as root:
        files, remaining, warning = withdraw_participants(root, people or [], corpus)
    if files:
        print("Excluded these files. They were not deleted, so delete them yourself:", *files, sep="\n  ")
        print("Send co-authors the new data/exclude.txt. Their next run deletes their copy of the derived data.")
    if warning:
        print(f"The next run will stop: {warning}")
    if remaining:
        raise UserError(
            "\n  ".join(
                [
                    "all other derived data was deleted, but these files may contain their speech; "
                    "delete them yourself:",
                    *remaining,
                ]
            )
        )
    print("Deleted the study's transcripts, vectors, scores, models, report and caches. Next: cookietheft run")


def main() -> None:
    """Run the command line, and report user errors without a traceback."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for unencodable file names
    with handle_user_errors():
        app()
