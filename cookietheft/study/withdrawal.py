"""`cookietheft forget`: withdrawing participants from a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.settings import get_params_entry, load_yaml
from cookietheft.study.exclusions.resolver import ExclusionResolver
from cookietheft.study.purge import lock_for_purge, purge_derived_data


class WithdrawalResult(NamedTuple):
    """What remains for the user to do after a withdrawal."""

    files: list[str]
    """The participants' files in the corpora."""
    remaining: list[str]
    """Other files that may hold their speech, each with the reason that it was not deleted."""
    warning: str
    """The error that will stop the next run, such as an ambiguous transcript, or an empty string."""


def withdraw_participants(root: Path, names: Sequence[str], corpus: str | None) -> WithdrawalResult:
    """Exclude the participants with these ids or file names from every corpus, and delete all derived data."""
    params, files, warning = load_yaml(root / paths.PARAMS), [], ""
    if corpus:
        get_params_entry(params, "corpora", corpus)
    with lock_for_purge(root, params):
        if names:
            resolver = ExclusionResolver(root, params)
            withdrawals = [resolver.add_withdrawal(name, corpus) for name in names]
            try:  # a problem with another line or corpus must not block a withdrawal
                for name in resolver.specs:
                    matches = (
                        matches for exclusion, matches in resolver.match_corpus(name) if exclusion in withdrawals
                    )
                    records = [identity.record for match in matches for identity in match.excluded]
                    files += [f"{name}: {path}" for record in records for path in (record.path, *record.other_exports)]
                resolver.resolve()
            except UserError as error:
                warning = str(error)
            resolver.save()
        return WithdrawalResult(files, purge_derived_data(root), warning)
