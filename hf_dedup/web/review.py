"""Serve the review page, which shows one queue entry at a time and saves each answer as a label."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from hf_dedup.errors import DedupError
from hf_dedup.explain.explanation import get_template_family
from hf_dedup.explain.pages import render_template
from hf_dedup.explain.verdict_evidence import find_verdict_evidence
from hf_dedup.review.answers import CHOICES, Answers
from hf_dedup.review.queue import Entry
from hf_dedup.review.views import build_comparisons, get_row_verdict
from hf_dedup.scoring.decide import RULES
from hf_dedup.scoring.labels import Answer, Label
from hf_dedup.typing import BoolArray
from hf_dedup.web.local import LocalOnly

WEB_DIRECTORY = Path(__file__).parent
MAX_MEMBERS_SHOWN = 6


class ReviewSession:
    """The state of one queue on the page. Index `len(entries)` is the end screen."""

    def __init__(self, answers: Answers, entries: list[Entry], *, blind: bool) -> None:
        self.answers, self.entries, self.blind = answers, entries, blind
        self.is_answered = self._find_answered()

    def find_unanswered(self, start: int) -> int:
        """Return the first unanswered index from `start`, wrapping around, or the end screen if there is none."""
        unanswered = np.flatnonzero(~self.is_answered)
        if not len(unanswered):
            return len(self.entries)
        return int(unanswered[np.searchsorted(unanswered, start) % len(unanswered)])

    def answer_entry(self, index: int, answer: Answer, match: int = 0) -> int:
        """Save the answer to an entry, and return the index to show next. "same" applies to `matches[match]`."""
        entry = self.entries[index]
        self.answers.record_answers([(entry.select_match(match) if match else entry, answer)])
        self.is_answered[index] = True
        return self.find_unanswered(index + 1)

    def label_row(self, index: int, column: int, answer: Answer) -> None:
        """Label the left (column 0) or right (column 1) row of an entry good or bad."""
        self.answers.record_answers([(Entry("row", _get_displayed_rows(self.entries[index])[column]), answer)])

    def undo_answer(self) -> tuple[int, str]:
        """Remove the last answer in the label file, and return the index to show with a message for the user."""
        removed = self.answers.undo_answer()
        self.is_answered = self._find_answered()
        if removed is None:
            return self.find_unanswered(0), "There is no answer to undo."
        if (index := self._find_entry(removed)) is not None:
            return index, "The last answer was undone."
        message = f"The last answer, on a {removed.kind} outside this queue, was undone. Clean again to review it."
        return self.find_unanswered(0), message

    def render_view(self, index: int, message: str = "") -> dict[str, Any]:
        """Return the HTML of an entry or the end screen, with the progress counts."""
        progress = {"index": index, "total": len(self.entries), "answered": int(self.is_answered.sum())}
        is_entry = index < len(self.entries)
        context = self._build_entry_context(self.entries[index]) if is_entry else {"entry": None, "choices": {}}
        context |= {"labels_path": str(self.answers.path), "can_undo": self.answers.can_undo(), "message": message}
        return progress | {"html": render_template(WEB_DIRECTORY / "review_entry.html", **progress, **context)}

    def _find_answered(self) -> BoolArray:
        return np.array([self.answers.get_answer(entry) is not None for entry in self.entries], bool)

    def _find_entry(self, line: Label) -> int | None:
        """Return the index of the entry that `line` answered, or else of one that displays its row."""
        keys, fallback = self.answers.keys, None
        for index, entry in enumerate(self.entries):
            if (entry.kind, keys[entry.row]) == (line.kind, line.a):
                return index
            if line.kind == "row" and line.a in (keys[row] for row in _get_displayed_rows(entry)):
                fallback = index if fallback is None else fallback
        return fallback

    def _build_entry_context(self, entry: Entry) -> dict[str, Any]:
        run, answers = self.answers.run, self.answers
        members = answers.get_family_members(entry) if entry.kind == "family" else []
        label = answers.get_deciding_label(entry)
        return {
            "entry": entry,
            "comparisons": build_comparisons(run, entry),
            "choices": CHOICES[entry.kind],
            "active_answer": answers.get_answer(entry),
            "same_match": answers.get_same_match_index(entry),
            "model_label": label if label and label.model else None,
            "row_labels": [answers.get_answer(Entry("row", row)) for row in _get_displayed_rows(entry)],
            "family": get_template_family(run, entry.row) if members else None,
            "family_size": len(members),
            "member_texts": [run.get_text(row) for row in members[2 : 2 + MAX_MEMBERS_SHOWN]],
            "verdict": None if self.blind else get_row_verdict(run, entry),
            "explanation": "" if self.blind else self._explain_verdict(entry),
        }

    def _explain_verdict(self, entry: Entry) -> str:
        evidence = find_verdict_evidence(self.answers.run, entry.row)
        if evidence.finding:
            return evidence.finding_text
        return RULES[evidence.pair["rule"]][1] if evidence.pair and evidence.other in entry.matches[:1] else ""


def create_review_app(answers: Answers, entries: list[Entry], *, blind: bool = False) -> FastAPI:
    """Create the ASGI application of the review page. With `blind`, it sends no score, verdict or reason."""
    session, session_token = ReviewSession(answers, entries, blind=blind), secrets.token_hex(8)

    async def check_session_token(request: Request) -> None:
        """Refuse a tab from an earlier server, because its indices refer to another queue."""
        if request.headers.get("x-review-session") != session_token:
            raise HTTPException(409, "this page is from an earlier review; reload it")

    # Every handler is async, so that the event loop runs them one at a time.
    app, dependencies = FastAPI(openapi_url=None), [Depends(check_session_token)]
    app.add_middleware(LocalOnly)

    @app.exception_handler(DedupError)
    async def handle_dedup_error(_: Request, error: DedupError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    @app.get("/")
    async def get_page() -> HTMLResponse:
        html = render_template(WEB_DIRECTORY / "review.html", session_token=session_token, blind=blind)
        return HTMLResponse(html, headers={"X-Frame-Options": "DENY", "Cache-Control": "no-store"})

    @app.get("/review.js")
    async def get_script() -> FileResponse:
        return FileResponse(WEB_DIRECTORY / "review.js", media_type="text/javascript")

    @app.get("/entries/{index}", dependencies=dependencies)
    async def get_entry(index: int, unanswered: bool = False) -> dict[str, Any]:
        return session.render_view(session.find_unanswered(index) if unanswered else min(max(index, 0), len(entries)))

    @app.post("/entries/{index}", dependencies=dependencies)
    async def post_answer(
        index: int,
        answer: Annotated[Answer, Body()],
        column: Annotated[int | None, Body(ge=0)] = None,
        match: Annotated[int, Body(ge=0)] = 0,
    ) -> dict[str, Any]:
        if not 0 <= index < len(entries) or match >= max(len(entries[index].matches), 1):
            raise HTTPException(404, "there is no such entry or match")
        if column is None:
            return session.render_view(session.answer_entry(index, answer, match))
        if column >= len(_get_displayed_rows(entries[index])):
            raise HTTPException(404, f"this entry has no row in column {column}")
        session.label_row(index, column, answer)
        return session.render_view(index)

    @app.post("/undo", dependencies=dependencies)
    async def post_undo() -> dict[str, Any]:
        return session.render_view(*session.undo_answer())

    return app


def _get_displayed_rows(entry: Entry) -> list[int]:
    """Return the row in each column that can be labelled good or bad, apart from the entry's own question."""
    return {"pair": [entry.row, *entry.matches[:1]], "leak": [entry.row]}.get(entry.kind, [])
