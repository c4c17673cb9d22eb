"""Define the HTTP API, which compares two texts and checks rows against loaded references."""

from dataclasses import asdict
from typing import Any, Literal

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

from hf_dedup.errors import DedupError
from hf_dedup.recipes import resolve_against
from hf_dedup.settings import Settings
from hf_dedup.similarity import MEASURES
from hf_dedup.typing import PathLike
from hf_dedup.version import __version__
from hf_dedup.web.checker import Checker, InputRow, RowResult
from hf_dedup.web.limits import Limits, LimitsMiddleware, RequestError
from hf_dedup.web.local import LocalOnly

TEXT_MEASURES = [name for name in MEASURES if name != "embedding"]
# Processed at start-up, so that the first request does not wait for dictionaries and kernels to load.
WARM_UP_TEXT = "This text has English and Chinese words. 这段文字包含中文和英文。"
MAX_ERRORS_SHOWN = 5


class ErrorResponse(BaseModel):
    detail: str


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": description}
    for status, description in {
        400: "The body is not valid JSON.",
        413: "The request exceeds a limit.",
        415: "The body is not declared as JSON.",
        422: "A field is wrong, or the server was not started for this request.",
        503: "Too many requests are in progress.",
    }.items()
}


class CompareRequest(BaseModel, extra="forbid"):
    a: str = Field(examples=["How do I keep basil fresh?"])
    b: str = Field(examples=["How can I keep fresh basil?"])
    measures: list[str] = Field(TEXT_MEASURES, max_length=len(MEASURES), description=f"Any of {', '.join(MEASURES)}.")
    ngram: int | Literal["auto"] | None = Field(None, description="Units in an n-gram.", examples=[2])
    unit: Literal["token", "char", "word"] | None = None


class CheckRequest(BaseModel, extra="forbid"):
    rows: list[InputRow] = Field(description="Texts, or rows in any layout.", examples=[[{"prompt": "What is 2 + 2?"}]])


class CheckResponse(BaseModel):
    rows: list[RowResult] = Field(description="One for each row sent, in order.")


def api_app(
    against: Any = None,
    *,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    local_only: bool = True,
    recipe: PathLike | None = None,
    **options: Any,
) -> FastAPI:
    """Load the references and the model, and create the API as an ASGI application.

    Args:
        against: The references for `POST /check`, as for `clean`. They default to those of `recipe`.
        limits: The request limits.
        local_only: Refuse requests whose Host is not loopback, and cross-origin requests.
        recipe: A recipe name or file, as for `clean`.
        **options: Any setting of `clean`.

    Returns:
        A FastAPI application with `POST /compare`, `POST /check` and `GET /status`.

    Example:
        `uvicorn.run(api_app({"exam": "exam.jsonl"}, layers="exact,near"))`
    """
    checker = Checker(resolve_against(against, recipe), Settings.from_options(recipe, **options))
    checker.compare_texts(WARM_UP_TEXT, WARM_UP_TEXT[2:], TEXT_MEASURES)
    if checker.references:
        checker.check_rows([WARM_UP_TEXT, checker.references[0].texts[0]])

    app = FastAPIOffline(
        title="hf-dedup",
        version=__version__,
        description=(
            f"A body may have {limits.body_bytes:,} bytes, {limits.nesting} levels and {limits.rows:,} rows, and a "
            f"text {limits.text_characters:,} characters. A larger request is refused, never truncated."
        ),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # otherwise the page may send our URL to swagger.io
    )
    app.add_middleware(LimitsMiddleware, limits)
    if local_only:
        app.add_middleware(LocalOnly)

    @app.exception_handler(DedupError)
    async def handle_dedup_error(_: Request, error: DedupError) -> JSONResponse:
        return RequestError(422, str(error)).response

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        messages = (
            f"{'.'.join(map(str, item['loc'])):.200}: {item['msg']}" for item in error.errors()[:MAX_ERRORS_SHOWN]
        )
        return RequestError(422, "; ".join(messages)).response

    @app.get("/", include_in_schema=False)
    async def redirect_to_docs() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/status")
    async def get_status() -> dict[str, Any]:
        """Return the version, the model, the references with their sizes, and the limits."""
        return {
            "version": __version__,
            "model": checker.encoder and checker.encoder.name,
            "references": {reference.name: len(reference.items) for reference in checker.references},
            "limits": asdict(limits),
        }

    @app.post("/compare", responses=ERROR_RESPONSES)
    def compare_texts(body: CompareRequest) -> dict[str, int | float]:
        """Return the value of each measure. All but `edit_distance` range from 0 to 1."""
        return checker.compare_texts(**body.model_dump(exclude_none=True))

    @app.post("/check", responses=ERROR_RESPONSES, response_model=CheckResponse)
    def check_rows(body: CheckRequest) -> CheckResponse | JSONResponse:
        """Return the reference items that each row leaks or may leak, with their positions in the row."""
        if len(body.rows) > limits.rows:
            detail = f"{len(body.rows):,} rows are over the limit of {limits.rows:,}; send several requests"
            return RequestError(413, detail).response
        return CheckResponse(rows=checker.check_rows(body.rows))

    return app
