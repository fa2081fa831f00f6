"""The test plays a gateway that breaks the rules, against real agents in memory."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from covey.experiment import row_numbers
from covey.loopback import LoopbackFleet
from covey_device.storage.store import Store
from covey_device.trainee import Trainee
from covey_models.learning.queries import LocalSteps, Moments
from covey_models.privacy.accountant import Budget
from covey_protocol import messages
from covey_protocol.identity import Identity
from covey_protocol.roster import Roster
from covey_protocol.sealing import seal
from covey_protocol.secure.terms import Pledge, Terms
from covey_protocol.secure.unmasking import unmask
from tests import samples

SIZE, THRESHOLD = 7, 5
EVERYONE, DEFAULTS = range(SIZE), Terms()
CALL = messages.RollCall("0" * 16, replace(samples.plan(), secure_sum=True))
ASK = messages.Ask(CALL.run, 0, CALL.plan.cost(0), Moments())


class Liar:
    """Its devices hold only the charter."""

    def __init__(self, terms=DEFAULTS):
        self.fleet = LoopbackFleet([f"d{place}" for place in EVERYONE])
        self.stores = [Store.create(None) for _ in EVERYONE]
        self.devices, self.peers, self.endpoints = {}, {}, {}
        self.terms = terms
        for place, store in enumerate(self.stores):
            records = samples.records(20, place)
            store.imported.add(samples.TASK, records, row_numbers(records))
            self.restart(place)

    def restart(self, place):
        name, roster = f"d{place}", self.fleet.roster
        endpoint = self.endpoints[place] = self.fleet.endpoint(name)
        endpoint.roster = Roster.verify(roster.authority, roster.charter)
        device = Trainee(Budget(), lambda: self.stores[place], samples.stream(place), self.terms)
        device.offer(CALL)
        key, pledge = roster.devices[name].signing_key, device.pledge(endpoint)
        self.devices[place] = device
        self.peers[place] = messages.Peer(name, key, roster.proof(name), pledge)

    def invitation(self, **changes):
        invite = messages.Invite(ASK, os.urandom(32), list(self.peers.values()), THRESHOLD, 1)
        return replace(invite, **changes)

    def ask(self, place, step):
        return self.devices[place].take_step(step)

    def share(self, invite=None):
        self.invite = invite or self.invitation()
        self.shared = {place: self.ask(place, self.invite) for place in EVERYONE}
        self.cohort = self.shared[0].cohort

    def mask(self, place, sharers=EVERYONE):
        boxes = {peer: self.shared[peer].boxes[place] for peer in sharers if peer != place}
        return self.ask(place, messages.Mask(self.cohort, boxes))

    def confirm(self, places, survivors):
        step = messages.Confirm(self.cohort, frozenset(survivors))
        return {place: self.ask(place, step) for place in places}

    def reveal(self, place, confirmed):
        tags = {peer: reply.tags[place] for peer, reply in confirmed.items()}
        return self.ask(place, messages.Reveal(self.cohort, tags))

    def spent(self, place):
        return self.stores[place].ledger.read().segments[0].spent.rho


@pytest.fixture
def liar():
    return Liar()


@pytest.fixture
def masked(liar):
    liar.share()
    return [liar.mask(place) for place in EVERYONE]


def test_an_invented_member_is_refused(liar):
    stranger, real = Identity("d6", "device"), liar.peers[6]
    pledge = Pledge.make(stranger, CALL.run, real.pledge.key)
    other_run = Pledge.make(liar.fleet.identities["d6"], "1" * 16, real.pledge.key)
    for fake, reason in (
        (replace(real, signing_key=stranger.public.signing_key, pledge=pledge), "vouch"),
        (replace(real, name="d7"), "vouch"),
        (replace(real, pledge=replace(real.pledge, key=os.urandom(32))), "did not sign"),
        (replace(real, pledge=other_run), "did not sign"),
        (liar.peers[5], "twice"),
    ):
        with pytest.raises(ValueError, match=reason):
            liar.ask(0, liar.invitation(members=[*list(liar.peers.values())[:6], fake]))


@pytest.mark.parametrize(
    ("terms", "threshold", "colluders"),
    [(Terms(), 4, 1), (Terms(), 5, 0), (Terms(), 8, 1), (Terms(), 5, 3), (Terms(0.9), 6, 1)],
)
def test_a_cohort_weaker_than_the_devices_own_terms_is_refused(terms, threshold, colluders):
    liar = Liar(terms)
    with pytest.raises(ValueError, match="terms"):
        liar.ask(0, liar.invitation(threshold=threshold, colluders=colluders))


def test_a_device_pays_a_secure_run_in_full_or_not_at_all(liar):
    poor = Trainee(Budget(0.5), lambda: liar.stores[0], samples.stream(), DEFAULTS)
    poor.offer(CALL)
    assert (poor.refusal, poor.pledge(liar.endpoints[0])) == (messages.Refusal.BUDGET, None)


def test_a_device_that_has_not_opted_in_takes_no_step():
    with pytest.raises(ValueError, match="no run with secure sums"):
        Liar(None).ask(0, messages.Confirm(bytes(32), frozenset()))


@pytest.mark.parametrize(
    "change", [{"ask": replace(ASK, cost=2 * ASK.cost)}, {"threshold": 7}, {"nonce": bytes(32)}]
)
def test_members_that_were_told_different_things_do_not_mask(liar, change):
    """Else the others could be made to add less noise than the first one counts on."""
    liar.share()
    for place in EVERYONE[1:]:
        liar.shared[place] = liar.ask(place, replace(liar.invite, **change))
    with pytest.raises(ValueError, match="seal"):
        liar.mask(0)
    assert liar.spent(0) == 0


def test_too_few_or_reflected_boxes_buy_nothing(liar):
    liar.share()
    with pytest.raises(ValueError, match="too few"):
        liar.mask(0, range(THRESHOLD - 1))
    with pytest.raises(ValueError, match="seal"):
        liar.ask(1, messages.Mask(liar.cohort, dict(enumerate(liar.shared[1].boxes))))
    assert liar.spent(0) == liar.spent(1) == 0


def test_a_member_that_copies_anothers_key_cannot_pass_off_its_boxes(liar):
    copied = Pledge.make(liar.endpoints[6].identity, CALL.run, liar.peers[5].pledge.key)
    invite = liar.invitation(
        members=[*[*liar.peers.values()][:6], replace(liar.peers[6], pledge=copied)]
    )
    shared = {place: liar.ask(place, invite) for place in range(6)}

    def boxes(place):
        return {peer: reply.boxes[place] for peer, reply in shared.items() if peer != place}

    with pytest.raises(ValueError, match="seal"):
        liar.ask(0, messages.Mask(shared[0].cohort, boxes(0) | {6: shared[5].boxes[0]}))
    assert liar.spent(0) == 0
    assert liar.ask(1, messages.Mask(shared[1].cohort, boxes(1)))


def test_a_key_serves_only_so_many_cohorts(liar, monkeypatch):
    monkeypatch.setattr("covey_device.cohorts._COHORTS_A_KEY", 2)
    assert all(liar.ask(0, liar.invitation()) for _ in range(2))
    with pytest.raises(ValueError, match="lacks our key"):
        liar.ask(0, liar.invitation())
    assert liar.devices[0].pledge(liar.endpoints[0]) != liar.peers[0].pledge


def test_a_members_worthless_mask_key_ends_the_cohort_but_not_the_run(liar):
    liar.share()
    member = liar.devices[6]._cohorts._member
    box = seal(member._channels[0], member._context(b"box", 6, 0), bytes(96))
    liar.shared[6].boxes[0] = box
    with pytest.raises(ValueError, match="shared key"):
        liar.mask(0)
    assert (liar.devices[0].refusal, liar.spent(0)) == (None, 0)


def test_several_local_steps_are_refused(liar):
    liar.share(liar.invitation(ask=replace(ASK, query=LocalSteps(b"", b"", 0.1))))
    assert liar.mask(0) is None
    assert (liar.devices[0].refusal, liar.spent(0)) == (messages.Refusal.BAD_QUERY, 0)


def test_a_repeat_is_the_same_bytes_for_free_even_after_a_restart(liar, masked):
    assert liar.ask(0, liar.invite) == liar.shared[0]
    assert liar.mask(0, range(THRESHOLD)) == masked[0]
    liar.restart(0)
    assert liar.mask(0) == masked[0]
    assert liar.spent(0) == ASK.cost
    with pytest.raises(ValueError, match="lacks our key"):
        liar.ask(0, liar.invite)
    with pytest.raises(ValueError, match="not in that cohort"):
        liar.confirm([0], EVERYONE)


def test_a_new_cohort_is_a_new_charge_and_an_old_one_cannot_return(liar, masked):
    first = liar.invite
    liar.share()
    again = liar.mask(0)
    assert liar.spent(0) == 2 * ASK.cost
    difference = np.frombuffer(again.words, "<i8") - np.frombuffer(masked[0].words, "<i8")
    assert np.median(abs(difference)) > 2**58
    with pytest.raises(ValueError, match="is over"):
        liar.ask(0, first)


def test_cohorts_stop_at_the_total_of_the_run(liar):
    ask = replace(ASK, cost=CALL.plan.total_cost * 2 // 5)
    for _ in range(2):
        liar.share(liar.invitation(ask=ask))
        liar.mask(0)
    assert liar.ask(0, liar.invitation(ask=ask)) is None
    assert (liar.devices[0].refusal, liar.spent(0)) == (messages.Refusal.OVERCHARGE, 2 * ask.cost)


def test_an_unmasked_answer_has_full_noise_and_its_own_charge(liar, masked):
    plain = Liar(None)
    assert liar.devices[0].answer(ASK).release != masked[0].words
    assert liar.spent(0) == 2 * ASK.cost
    opted_in = Liar()
    assert opted_in.devices[0].answer(ASK) == plain.devices[0].answer(ASK)
    assert opted_in.stores[0].ledger.read().segments[0].secure_rho == 0


def test_two_survivor_lists_get_no_shares(liar, masked):
    confirmed = liar.confirm(range(4), EVERYONE) | liar.confirm(range(4, 7), range(1, 7))
    for place in EVERYONE:
        with pytest.raises(ValueError, match="too few members vouch"):
            liar.reveal(place, confirmed)


def test_two_lists_of_those_that_shared_get_no_shares(liar):
    liar.share()
    for place in EVERYONE:
        liar.mask(place, EVERYONE if place < 3 else range(6 + (place == 6)))
    confirmed = liar.confirm(range(6), range(6))
    for place in range(6):
        with pytest.raises(ValueError, match="too few members vouch"):
            liar.reveal(place, confirmed)


def test_both_shares_of_one_device_are_never_given(liar, masked):
    survivors = range(1, 7)
    confirmed = liar.confirm(survivors, survivors)
    revealed = {place: liar.reveal(place, confirmed) for place in survivors}
    for place in survivors:
        with pytest.raises(ValueError, match="not those that we vouched for"):
            liar.confirm([place], EVERYONE)
        assert liar.reveal(place, confirmed) == revealed[place]
    words = [np.frombuffer(reply.words, "<u8") for reply in masked]
    total = unmask(sum(words[1:]), masked[0].step, liar.shared, survivors, revealed)
    assert abs(total).max() < 2**32
    # Its mask key is out, and its vector came after all; its own mask still hides it.
    with pytest.raises(ValueError, match="seed"):
        unmask(sum(words), masked[0].step, liar.shared, EVERYONE, revealed)


def test_below_the_threshold_nothing_is_confirmed_or_revealed(liar, masked):
    with pytest.raises(ValueError, match="too few"):
        liar.reveal(0, {})
    with pytest.raises(ValueError, match="too few"):
        liar.confirm([0], range(THRESHOLD - 1))
    own = liar.confirm([0], EVERYONE)[0]
    with pytest.raises(ValueError, match="too few"):
        liar.ask(0, messages.Reveal(liar.cohort, dict(enumerate(own.tags))))


def test_a_revoked_member_stops_the_masking_and_later_cohorts(liar):
    liar.share()
    del liar.fleet.identities["d6"]
    liar.endpoints[0].roster = roster = liar.fleet.sign_roster(2, "gateway")
    with pytest.raises(ValueError, match="roster has changed"):
        liar.mask(0)
    liar.peers[0] = replace(liar.peers[0], pledge=liar.devices[0].pledge(liar.endpoints[0]))
    peers = [replace(liar.peers[place], proof=roster.proof(f"d{place}")) for place in range(6)]
    with pytest.raises(ValueError, match="vouch for d6"):
        liar.ask(0, liar.invitation(members=[*peers, liar.peers[6]]))
    assert liar.ask(0, liar.invitation(members=peers))
