"""What the daemon learns from the MTA's configuration: whose mail is whose, and where it may hold mail."""

from collections.abc import Iterator
from ipaddress import ip_network
from typing import NamedTuple

from spamicity.mail.received import Network
from spamicity.mta.listeners import Milter, Mta, Obstacle, address_or_none, incoming
from spamicity.protocols.milter_client import connect, may_edit_envelope
from spamicity.settings.schema import Settings
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError

# Where the MTA does not say which clients are the site's own, loopback and private addresses may be.
PRIVATE_NETWORKS: tuple[Network, ...] = tuple(
    map(ip_network, ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"))
)
_MILTER_TIMEOUT = 2


class Route(NamedTuple):
    """What holds for the mail that comes in at one of the MTA's ports."""

    obstacles: tuple[Obstacle, ...] = ()  # While there is one, we submit no mail, and so hold none.
    milters_before: int | None = None
    follows_filter: bool = False  # The site's content filter hands mail back here.
    is_judged: bool = False  # We have seen that mail before it went to the filter.


class Setup(NamedTuple):
    """The MTA's configuration. The defaults stand for an MTA that we cannot read, as on another host."""

    routes: dict[bytes, Route] = {}  # noqa: RUF012
    other_route: Route = Route()  # It has the obstacles of every port, for mail whose port is unknown.
    networks: tuple[Network, ...] = PRIVATE_NETWORKS
    has_public_networks: bool = False
    domains: frozenset[str] = frozenset()
    has_all_domains: bool = False
    size_limit: int = 0
    is_provisional: bool = False  # An earlier milter was down, so it must be asked again soon.


def read_setup(mta: Mta | None, settings: Settings) -> Setup:
    ours, release_address = settings.milter.listen, settings.release.smtp
    smtp_listeners = mta.smtp_listeners() if mta and ours else []
    release = next((each for each in smtp_listeners if each.answers_at(release_address)), None)
    others = [each for each in smtp_listeners if each is not release]
    calling = {each.name: each for each in others if ours and each.position_of(ours) is not None}
    if not (mta and ours and calling):
        return Setup()
    feeders = [each for each in incoming(others) if each.filter]
    is_judged = all(each.name in calling and not each.filters_before_queue for each in feeders)
    earlier = _EarlierMilters(settings)
    routes: dict[bytes, Route] = {}
    for smtp_listener in calling.values():
        at = smtp_listener.position_of(ours) or 0
        follows_filter = bool(feeders) and smtp_listener.may_follow_filter
        obstacles = []
        if not (smtp_listener.filters_before_queue or (follows_filter and is_judged)):
            obstacles = [
                *_later_milters(mta, smtp_listener.milters[at], smtp_listener.milters[at + 1 :], ours),
                *earlier.obstacles(smtp_listener.milters[:at]),
                *mta.obstacles(smtp_listener, release, settings.mta.harmless_tables),
            ]
        route = Route(tuple(obstacles), at, follows_filter, follows_filter and is_judged)
        port = b"%d" % smtp_listener.port
        routes[port] = _merge([routes[port], route]) if port in routes else route
    domains, has_all_domains = mta.own_domains()
    networks = mta.own_networks() or PRIVATE_NETWORKS
    return Setup(
        routes,
        _merge([*routes.values(), Route()]),
        networks,
        not all(network.is_private for network in networks),
        frozenset(domains),
        has_all_domains,
        mta.size_limit,
        earlier.was_one_down,
    )


def _merge(routes: list[Route]) -> Route:
    return Route(
        tuple(dict.fromkeys(obstacle for route in routes for obstacle in route.obstacles)),
        min((route.milters_before for route in routes if route.milters_before is not None), default=None),
        all(route.follows_filter for route in routes),
        all(route.is_judged for route in routes),
    )


def _later_milters(mta: Mta, own: Milter, later: list[Milter], ours: SocketAddress) -> Iterator[Obstacle]:
    for entry in later:
        if not entry.leads_to(ours):
            problem = f"{entry.written} comes after us, so it would never see mail that we hold and release"
            yield Obstacle(problem, (f"put {own.written} last among the milters", mta.reload))


class _EarlierMilters:
    """The MTA does not tell us of an earlier milter's edits to the envelope, so a release would undo them."""

    def __init__(self, settings: Settings) -> None:
        names = settings.mta.harmless_milters
        self._may_edit: dict[object, bool] = dict.fromkeys(
            [*names, *filter(None, map(address_or_none, names))], False
        )
        self.was_one_down = False

    def obstacles(self, milters: list[Milter]) -> Iterator[Obstacle]:
        for entry in milters:
            if entry.address and self._may_edit.get(entry.written, True) and self._ask(entry.address):
                yield Obstacle(
                    f"{entry.written} may change a message's sender or recipients, and a release undoes that",
                    (f'if it never does, add "{entry.written}" to mta.harmless_milters',),
                )

    def _ask(self, address: SocketAddress) -> bool:
        if address not in self._may_edit:
            self._may_edit[address] = False
            try:
                with connect(address, _MILTER_TIMEOUT) as line:
                    self._may_edit[address] = may_edit_envelope(line)
            except PermissionError:
                pass  # Its socket is for the MTA alone, as is usual for OpenDKIM and ClamAV.
            except (OSError, SpamicityError):
                self.was_one_down = True
        return self._may_edit[address]
