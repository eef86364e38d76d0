"""OpenTelemetry: a span for each attempt, linked to the code that enqueued it. It costs nothing until it is in use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tocsin.handlers.context import current_attempt
from tocsin.handlers.signals import Skip


def is_traced() -> bool:
    """Whether the program has set up a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def trace_context() -> dict[str, str]:
    """The current span, as W3C headers. Baggage is left out, since it may hold anything."""
    carrier: dict[str, str] = {}
    if is_traced():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier


@contextmanager
def attempt_span() -> Iterator[None]:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    run = current_attempt.get().run
    sender = trace.get_current_span(TraceContextTextMapPropagator().extract(run.notes.get("trace") or {}))
    links = [trace.Link(sender.get_span_context())] if sender.get_span_context().is_valid else []
    facts: dict[str, str | int] = {"run_id": run.id, "task": run.task, "kind": run.kind, "attempt": run.attempt}
    attributes = {f"tocsin.{key}": value for key, value in (facts | ({"job": run.job} if run.job else {})).items()}
    tracer = trace.get_tracer("tocsin")
    with tracer.start_as_current_span(run.task, context.Context(), trace.SpanKind.CONSUMER, attributes, links):
        try:
            yield
            return
        except Skip as skip:
            skipped = skip
    raise skipped  # outside the span, which would take it for an error
