"""What every form that changes something has in common: it acts once, keeps what was typed, and can ask first.

A route of `form_router()` takes a `Form`, makes its change and returns a redirect. In the template, the form holds
`parts.hidden()`.
"""

import json
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from typing import Annotated, Any, NamedTuple

import anyio
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import URL
from starlette.responses import RedirectResponse

from tocsin._util.schemas import STARS
from tocsin.errors import BadInput, Conflict, NotFound, StoreError, short_repr
from tocsin.scheduler.receipts import Receipts
from tocsin.web import typed_values
from tocsin.web.problems import Problem, as_problem
from tocsin.web.rendering import page_of_form, render
from tocsin.web.schema_forms import SECRET

_REMEMBERED = timedelta(days=1)
_PATIENCE_SECONDS = 15
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class _Unconfirmed(Exception):
    """Carries the page that asks."""


class Submission(Mapping[str, str]):
    """The fields of a form as it was sent."""

    def __init__(self, request: Request, pairs: Sequence[tuple[str, str]]) -> None:
        self._request = request
        # A form that is sent again carries its first `once` after that of the page which offered it.
        once = [pair for pair in pairs if pair[0] == "once"][-1:]
        self.pairs = once + [pair for pair in pairs if pair[0] != "once"]
        self._fields = dict(self.pairs)
        self._page: Callable[[], Response] | None = None
        self._typed = self._fields

    def __getitem__(self, name: str) -> str:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def text(self, name: str) -> str | None:
        return self.get(name, "").strip() or None

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def on_refusal(self, page: Callable[[], Response]) -> None:
        """The page that shows the cause, with what was typed, if the change raises `BadInput` or `Conflict`."""
        self._page = page

    def keep_typed(self, names: Collection[str]) -> None:
        """After a refusal, show only these as they were typed. The others start afresh."""
        self._typed = {name: value for name, value in self._fields.items() if name in names}

    def edits(self, controls: Mapping[str, str]) -> dict[str, str]:
        """The fields that its sender changed. `controls` is what the form would start with now.

        So two people can change different fields at once, and neither changes one that the other has, unseen.
        """
        shown = typed_values.read(typed_values.document, self.get("shown", json.dumps(controls)), "form")
        if not isinstance(shown, dict):
            raise BadInput("bad form: it does not say what it started with")
        changed = {name: self[name] for name, start in shown.items() if self.get(name, start) != start}
        self.keep_typed({*changed, *(self.keys() - shown.keys())})
        for name, text in changed.items():
            if (now := controls.get(name)) not in (shown[name], text):
                state = "is gone" if now is None else f"is now {short_repr(now)}"
                what = name.partition(".")[2] or name
                raise Conflict(f"Since this page was loaded, {what} has changed and {state}. Send it again to go on.")
        return changed

    @contextmanager
    def alone(self, subject: str) -> Iterator[None]:
        """Around a check and the change that rests on it. Other forms for the same subject wait."""
        receipts = Receipts(self._request.app.state.scheduler, timedelta(seconds=_PATIENCE_SECONDS))
        name, deadline = _digest(subject), time.monotonic() + _PATIENCE_SECONDS
        while receipts.add(name, "busy"):
            if time.monotonic() > deadline:
                raise Conflict("someone else is changing this at the moment: try again")
            time.sleep(0.1)
        try:
            yield
        finally:
            with suppress(StoreError):
                receipts.remove(name)

    def confirm(self, question: str, button: str, count: int = 1, detail: str = "", **keep: str) -> None:
        """Return only once this was agreed to. It is asked again if `count` has since grown by over a tenth.

        `keep` adds fields to the form as it is sent the second time.
        """
        agreed = self.get("confirmed", "")
        if agreed.isdecimal() and len(agreed) < 19 and count <= int(agreed) * 1.1:
            return
        fields = [pair for pair in self.pairs if pair[0] not in ("once", "confirmed", *keep)]
        fields += [*keep.items(), ("confirmed", str(count))]
        error = "There are more now than when you were asked, so nothing was done." if agreed else None
        raise _Unconfirmed(self._ask(200, question, detail, button, fields, error=error))

    def refused(self, error: Exception) -> Response:
        problem = as_problem(error)
        cause, typed = problem.detail, self._typed
        if self._has_secret and typed:
            cause = f"{cause.rstrip('.')}. Secrets are not sent back to the page, so type them again."
        if self._page is not None:
            shown = {name: STARS if value and name.startswith(SECRET) else value for name, value in typed.items()}
            self._request.scope["tocsin.refusal"] = problem.status_code, {"error": cause, "typed": shown}
            with suppress(BadInput, Conflict, NotFound):  # the page itself is no longer to be had
                return self._page()
        return self._ask(problem.status_code, "That was not done", problem.detail)

    def unsent(self, error: StoreError) -> Response:
        """The same form, to send again when the store is back."""
        cause = str(error).rstrip(".")
        if self._has_secret:
            return self._ask(503, "The store cannot be reached", f"{cause}. Reload this page to send the form again.")
        detail = f"{cause}. What you typed is kept, and sending it again will not do it twice."
        return self._ask(503, "The store cannot be reached", detail, "Try again", self.pairs)

    @property
    def _has_secret(self) -> bool:
        return any(name.startswith(SECRET) and value for name, value in self.pairs)

    def _ask(
        self,
        status: int,
        title: str,
        detail: str,
        button: str | None = None,
        fields: Sequence[tuple[str, str]] = (),
        error: str | None = None,
    ) -> Response:
        asked: dict[str, Any] = {"title": title, "detail": detail, "button": button, "fields": fields, "error": error}
        return render(self._request, "ask.html", status, back=page_of_form(self._request), **asked)


class _Receipt(NamedTuple):
    page: str  # tells a second click from a second person
    content: str
    sent_at: float
    location: str | None = None  # where it led, once it has been acted on


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()


async def _act_once(request: Request, form: Submission, act: _Handler) -> Response:
    """The first to store a form's receipt acts. Whoever sends it again is led where the first was."""
    receipts = Receipts(request.app.state.scheduler, _REMEMBERED)
    # The digest is salted, as a field may be a secret. Forms with `seen` are compared between people, so theirs is not.
    fields = [pair for pair in form.pairs if pair[0] != "once" or "seen" not in form]
    content = _digest([pair for pair in fields if "seen" not in form or not pair[0].startswith(SECRET)])
    name = _digest(request.url.path, request.url.query, form.get("seen", content))
    own = _Receipt(_digest(form["once"]), content, time.time())
    while stored := await run_in_threadpool(receipts.add, name, json.dumps(own)):
        first = _Receipt(*json.loads(stored))
        if first.location is not None and first.content == own.content:
            target = URL(first.location)
            return RedirectResponse(target if first.page == own.page else target.include_query_params(did="twice"), 303)
        if first.location is not None:
            return await act(request)  # another change from the same version, which its route judges
        if time.time() > min(first.sent_at, own.sent_at) + _PATIENCE_SECONDS:
            if first.page != own.page:
                break  # a later page has the same version, so the first changed nothing
            raise Conflict("this form was sent before, and how that ended is not known: look before you repeat it")
        await anyio.sleep(0.1)
    location = None
    try:
        response = await act(request)
        location = response.headers.get("location")
        return response
    except StoreError:
        name = ""  # the change may have been stored, so the receipt stays open
        raise
    finally:
        with suppress(StoreError):
            if location is not None:
                await run_in_threadpool(receipts.put, name, json.dumps(own._replace(location=location)))
            elif name:
                await run_in_threadpool(receipts.remove, name)


class _FormRoute(APIRoute):
    def get_route_handler(self) -> _Handler:
        act = super().get_route_handler()

        async def handle(request: Request) -> Response:
            form = await submission_of(request)
            try:
                try:
                    return await (_act_once(request, form, act) if "once" in form else act(request))
                except (BadInput, Conflict, NotFound) as error:
                    return await run_in_threadpool(form.refused, error)
            except _Unconfirmed as question:
                page: Response = question.args[0]
                return page
            except StoreError as error:
                return form.unsent(error)

        return handle


def form_router() -> APIRouter:
    return APIRouter(route_class=_FormRoute)


async def submission_of(request: Request) -> Submission:
    if "tocsin.form" not in request.scope:
        try:
            # The middleware has bounded the body already.
            async with request.form(max_files=0, max_part_size=2**31) as form:
                pairs = [(name, str(value).replace("\r\n", "\n")) for name, value in form.multi_items()]
        except ValueError as error:  # the parser's own, which an older Starlette lets through
            raise Problem(400, "bad_input", f"the form cannot be read: {error}") from None
        request.scope["tocsin.form"] = Submission(request, pairs)
    submission: Submission = request.scope["tocsin.form"]
    return submission


Form = Annotated[Submission, Depends(submission_of)]
