"""The waiters' state machine with no server, thread or real time: the test plays Redis, the holder and the clock."""

from resolvent._base.drive import Port
from resolvent._base.durations import NEVER
from resolvent._base.threads import Timer
from resolvent._model.basis import Basis
from resolvent._model.request import Request
from resolvent._model.spec import Spec
from resolvent._protocol.outcomes import Outcome
from resolvent._protocol.replies import Joined
from resolvent._values.codec import Codec
from resolvent._waiting import rules
from resolvent._waiting.call import Call, Dependency, Failed, Intent, Value
from resolvent._waiting.flights import Flights

KEY = "f:" + "0" * 32
EPOCH = 1_800_000_000_000  # Redis's clock when the stage's shows 0
codec = Codec()


def payload(value):
    return codec.encode(value, "the value")


def record(value):
    return b"R1e%d%d%d%s" % (EPOCH, NEVER, NEVER, payload(value))


def shown(call):
    """A value, the class of an error, None for no value, or "waiting"."""
    if not call.answered:
        return "waiting"
    if isinstance(call.answer, Value):
        return codec.decode(call.answer.payload)
    return type(call.answer.error()) if isinstance(call.answer, Failed) else None


class Parent:
    depth, attempt, lent, permit = 1, ("parent", "id"), 0, None

    def __init__(self):
        self.basis = Basis()

    def lend(self):
        self.lent += 1

    def reclaim(self):
        self.lent -= 1


class Stage:
    """It is the Effects, the Timers and the LocalRuns of its flights."""

    outage_limit, closed, front_passes = 5, False, float("-inf")

    def __init__(self, **options):
        self.now = 0.0
        self.spec = Spec("f", int, codec, **{"ttl": 60, **options})
        self.flights = Flights(lambda direct=False: self, self, self)
        self.reads, self.woken, self.done, self.timers, self.held = [], [], [], [], set()
        self._ids = 0

    def __enter__(self):
        self.now += 1e-6
        return self

    def __exit__(self, *_):
        pass

    def new_id(self):
        self._ids += 1
        return f"id{self._ids}"

    def send(self, read):
        read.sent = min(read.sent, self.now)
        self.reads.append(read)

    def wake(self, call):
        self.woken.append(call)

    def start(self, call, view, deadline):
        self.held.add(view.id)

    def holds(self, attempt_id):
        return attempt_id in self.held

    def recheck_interval(self):
        return rules.RECHECK

    def seen_waiting(self, queue, job):
        return min(self.now, self.front_passes)

    def with_local_error(self, outcome):
        return outcome

    def fall_back(self, call):
        self.flights.fall_back(self, call)

    def at(self, when, action):
        self.timers.append(Timer(when, action))
        return self.timers[-1]

    def __getattr__(self, effect):
        """The other effects are only noted."""
        return lambda *args, **_: self.done.append((effect, *args))

    # What the test does

    @property
    def redis_now(self):
        return EPOCH + int(self.now * 1000)

    def call(self, intent=Intent.GET, parent=None):
        dependency = parent and Dependency(parent, linked=True, binds=True)
        call = Call(Request(self.spec, KEY, ((), {})), intent, Port(id, None), dependency)
        call.began = self.now = self.now + 1e-6
        self.flights.begin([call], missed=True)
        return call

    def answer(self, reply, read=None):
        read = read or self.reads[0]
        self.reads.remove(read)
        self.flights.replied([read], [reply])

    def view(self, kind=Joined, id="a", deadline=NEVER, **facts):
        return kind(self.redis_now, id, 1, deadline, 1000, **facts)

    def outcome(self, kind, value=None, *, id="a", flags="", fresh=NEVER):
        error = KeyError(id) if kind == "error" else None
        return Outcome(KEY, id, kind, self.redis_now, fresh, flags, payload(value), error)

    def tell(self, *args, **kwargs):
        self.flights.hear([self.outcome(*args, **kwargs)])

    def advance(self, seconds):
        until = self.now + seconds
        while due := [timer for timer in self.timers if timer.action and timer.when <= until]:
            timer = min(due, key=lambda timer: timer.when)
            self.timers.remove(timer)
            self.now = max(self.now, timer.when)
            timer.action()
        self.now = max(self.now, until)

    def effects(self, name):
        return [args for effect, *args in self.done if effect == name]
