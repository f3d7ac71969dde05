"""Giving each answer to the call whose `interrupt()` asked for it.

LangGraph keeps a task's answers in a list, and hands them out in the order in which `interrupt()` is called. A ToolNode
runs all of a response's calls in one task, and runs them all again after each answer. A recorded call asks nothing, and
the others arrive in any order, so by position one call would get another's answer.

So Redis is told which call asked whenever a task pauses, and each call runs with a scratchpad (LangGraph's state for a
task) that leads only to its own answers. An answer whose asker is unknown goes to no call, and the question is put
again. The checkpoint holds what it would hold without routing.
"""

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from resolvent import Broker, Resolution
from resolvent._base.drive import Operation, Port, either
from resolvent.integrations._langgraph_history import Place

T = TypeVar("T")

_MONTH = 30 * 86400


@dataclass(frozen=True)
class Askers:
    """Which call asked for each of a task's answers, the awaited one included. None is the node's own code."""

    of_answers: list[str | None] = field(default_factory=list)
    of_subgraph: str | None = None  # the call whose subgraph awaits an answer, which the subgraph will keep


def _given(task: str, answered: int, askers: tuple[list[str | None], str | None] | None) -> object:
    return askers


def _pause(task: str, answered: int, askers: object) -> object:
    return task, answered


class Pauses:
    """The askers at each pause of each task, in Redis. A pause is known by the number of answers before it."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._resolver = broker.resolver(ttl=_MONTH, name=f"{name}:pauses", key=_pause, idempotent=True)(_given)

    def write(self, port: Port, task: str, answered: int, askers: Askers) -> Operation[None]:
        pause = self._resolver.at(task, answered, (askers.of_answers, askers.of_subgraph))
        yield from either(port, pause.invalidate, pause.ainvalidate)
        yield from either(port, pause.get, pause.aget)

    def read(self, port: Port, task: str, answered: int) -> Operation[Askers | None]:
        """Nothing is written where the node's own code has asked, so this goes back to the last pause of a call."""
        for count in range(answered, -1, -1):
            pause: Resolution[Any] = self._resolver.at(task, count, None)
            if found := (yield from either(port, pause.peek, pause.apeek)):
                return Askers(*found)
        return None


class _Question(NamedTuple):
    position: int
    asker: str
    in_subgraph: bool
    interrupt: GraphInterrupt


class _Round:
    """What the calls of one attempt of a task share."""

    def __init__(self, pad: PregelScratchpad, last_pause: int) -> None:
        self.pad = pad
        self.last_pause = last_pause  # -1 before the first
        self.lock = threading.Lock()
        self.askers: dict[int, str | None] = {}  # by the index of the answer
        self.of_subgraph: str | None = None
        self.known: bool | None = None if last_pause >= 0 else False  # whether Redis has askers; None until it is read
        self.unread: dict[str, deque[int]] = {}  # by call
        self.first: str | None = None  # the call that numbers its subgraphs as LangGraph would
        self.refused = False  # an answer has failed its schema
        self.running = 0
        self.questions: list[_Question] = []
        self.failures: list[int] = []  # the positions of the calls that have raised
        self.forgets: list[Callable[[], None]] = []  # for their records
        self.idle: Future[None] = _future()  # until no call is running
        self.noted: Future[None] | None = None  # once it has begun to write its askers to Redis
        self.pause: Future[None] = _future()  # ends in the interrupt for every call to raise

    def learn(self, askers: Askers | None) -> None:
        with self.lock:
            if self.known is not None:
                return
            self.known = askers is not None
            if askers:
                self.askers, self.of_subgraph = dict(enumerate(askers.of_answers)), askers.of_subgraph
                # Now, so that the list stays as it is while the calls run: an interrupt's id depends on its length.
                if len(self.pad.resume) in self.askers and (answer := self.pad.get_null_resume(True)) is not None:
                    self.pad.resume.append(answer)


_lock = threading.Lock()
_task_counters: ContextVar[dict[str, Callable[[], int]]] = ContextVar("resolvent.task_counters")


class _Task:
    """What the attempts of a task share. Under asyncio, the calls of a failed attempt go on beside its retry."""

    def __init__(self, name: str, pad: PregelScratchpad, answers: Container[int] | None = None) -> None:
        self.name = name
        self.answers = answers  # by index, if only some are meant for it
        self._last_pause = len(pad.resume) + (pad.get_null_resume(False) is not None) - 1
        self._rounds: dict[int, _Round] = {}

    @classmethod
    def of(cls, pad: PregelScratchpad, name: str) -> "_Task":
        """It is kept on the one object that lasts exactly as long as a task does."""
        kept: dict[str, _Task] = vars(pad.get_null_resume)
        with _lock:
            if __name__ not in kept:
                kept[__name__] = cls(name, pad)
                _count_by_call(pad.call_counter, name)
            return kept[__name__]

    def round(self, attempt: int, pad: PregelScratchpad) -> _Round:
        with _lock:
            return self._rounds.setdefault(attempt, _Round(pad, self._last_pause))

    def note(self, port: Port, attempt: int, writing: Operation[None]) -> Operation[None]:
        """Only the last attempt's question is put, so its askers must be the last to be written."""
        with _lock:
            if attempt != max(self._rounds):
                return
            earlier = [round.noted for round in self._rounds.values() if round.noted]
            noted = self._rounds[attempt].noted = _future()
        try:
            for each in earlier:
                yield from _wait(port, each)
            yield from writing
        finally:
            noted.set_result(None)


def _count_by_call(counter: Any, task: str) -> None:
    """A @task function takes its number from the task's first scratchpad, whichever one its caller was given."""
    shared = counter._counter or itertools.count().__next__
    counter._counter = lambda: _task_counters.get({}).get(task, shared)()


class Asker:
    """One call in its task. `config` is the call's own."""

    def __init__(self, pauses: Pauses, config: RunnableConfig, place: Place, id: str, attempt: int) -> None:
        self._pauses = pauses
        self._config = config
        self._shared = config["configurable"]
        self._pad: PregelScratchpad = self._shared[CONFIG_KEY_SCRATCHPAD]
        self._task = _Task.of(self._pad, self._shared["checkpoint_ns"])
        self._round = self._task.round(attempt, self._pad)
        self._place = place
        self._name = f"{place.earlier}:{id}"
        self._attempt = attempt
        self._question: _Question | None = None
        self._asked = -1  # the index of the answer that it last asked for

    def attend(self, port: Port, delivery: Operation[T], forget: Callable[[], None]) -> Operation[T]:
        """Run the call's delivery. If it is interrupted, so is the task, once its other calls have ended.

        `forget` discards the record of a failure, which is due if the graph never learns of it.
        """
        round = self._round
        try:
            return (yield from self._take_part(port, delivery, forget))
        except GraphInterrupt:
            pass
        except GraphBubbleUp:
            raise
        except Exception:
            yield from self._forget_hidden(port)
            raise
        if round.questions[0] is self._question:
            try:
                yield from self._forget_hidden(port)
                yield from self._ask(port)
            except BaseException as error:
                round.pause.set_exception(error)
                raise
        yield from self._forget_hidden(port)
        yield from _wait(port, round.pause)
        raise AssertionError("a pause ends in an exception")

    def _forget_hidden(self, port: Port) -> Operation[None]:
        """A blocking node raises what its first call raises. A call's thread may begin after the others have left."""
        if port.loop is not None or self._place.alone:
            return
        yield from _wait(port, (round := self._round).idle)
        with round.lock:
            if not any(question.position < min(round.failures, default=-1) for question in round.questions):
                return
            forgets, round.forgets = round.forgets, []
        for forget in forgets:
            forget()

    def _take_part(self, port: Port, delivery: Operation[T], forget: Callable[[], None]) -> Operation[T]:
        round = self._round
        with round.lock:
            round.running += 1
            round.idle = _future() if round.idle.done() else round.idle
        try:
            if round.known is None:
                round.learn((yield from self._pauses.read(port, self._task.name, round.last_pause)))
            own = [index for index in range(len(self._pad.resume)) if self._is_own(index)]
            unread = round.unread.setdefault(self._name, deque(own))
            if self._place.position == 0:
                round.first = round.first or self._name
            value = yield from delivery
            while unread:  # for any interrupt() that comes later in the node's own code
                self._next_answer()
            return value
        except GraphInterrupt as interrupt:
            self._question = _Question(self._place.position, self._name, self._asked < len(self._pad.resume), interrupt)
            round.questions.append(self._question)
            raise
        except Exception:
            with round.lock:
                round.failures.append(self._place.position)
                round.forgets.append(forget)
            raise
        finally:
            with round.lock:
                round.running -= 1
                if not round.running:
                    round.idle.set_result(None)

    def _ask(self, port: Port) -> Operation[None]:
        """Raises the interrupt of the first call in the response that has one."""
        round, answers = self._round, self._pad.resume
        yield from _wait(port, round.idle)
        question = min(round.questions, key=lambda question: question.position)
        so_far = [round.askers.get(index) for index in range(len(answers))]
        askers = Askers(so_far, question.asker) if question.in_subgraph else Askers([*so_far, question.asker])
        yield from self._task.note(port, self._attempt, self._pauses.write(port, self._task.name, len(answers), askers))
        if answers and not round.refused:  # each interrupt() has saved the list only as far as its own answer
            self._shared[CONFIG_KEY_SEND]([(RESUME, list(answers))])
        raise question.interrupt

    def refuse_answer(self) -> None:
        """The answer must not be saved, so that another can take its place."""
        self._round.refused = True

    @contextmanager
    def own_answers(self) -> Iterator[None]:
        """For the tool to run in."""
        pad = replace(self._pad, interrupt_counter=self._next_answer, get_null_resume=partial(self._new_answer))
        # To a routed ToolNode that the tool invokes, this call is a task.
        answers = None if self._by_position else set(self._round.unread[self._name])
        vars(pad.get_null_resume)[__name__] = _Task(f"{self._task.name}/{self._name}", pad, answers)
        counter = None
        if self._round.first != self._name:  # checkpoints of subgraphs and of @task functions also go by position
            counter = self._own_counter()
            pad = replace(pad, subgraph_counter=counter)
        self._config["configurable"] = {**self._shared, CONFIG_KEY_SCRATCHPAD: pad}
        token = _task_counters.set(
            _task_counters.get({}) | ({self._shared["checkpoint_ns"]: counter} if counter else {})
        )
        try:
            yield
        finally:
            _task_counters.reset(token)
            self._config["configurable"] = self._shared

    def _is_own(self, index: int) -> bool:
        meant = self._task.answers
        return self._round.askers.get(index) == self._name and (meant is None or index in meant)

    @property
    def _by_position(self) -> bool:
        """With nobody to be mistaken for, a call needs no record of its questions."""
        return self._place.alone and not self._round.known

    def _next_answer(self) -> int:
        self._asked = self._pad.interrupt_counter()
        if self._by_position:
            self._round.askers[self._asked] = self._name
        else:
            unread = self._round.unread[self._name]
            self._asked = unread.popleft() if unread else len(self._pad.resume)
        return self._asked

    def _new_answer(self, consume: bool = False) -> Any:
        is_own = self._by_position or self._round.of_subgraph == self._name
        return self._pad.get_null_resume(consume) if is_own else None

    def _own_counter(self) -> Callable[[], int]:
        digest = blake2b(f"{self._attempt}:{self._name}".encode(errors="surrogatepass"), digest_size=6).digest()
        return itertools.count(int.from_bytes(digest)).__next__


def _future() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that a cancelled waiter leaves it alone
    return future


def _wait(port: Port, future: Future[None]) -> Operation[None]:
    yield from either(port, lambda: future.result(), lambda: asyncio.wrap_future(future))
