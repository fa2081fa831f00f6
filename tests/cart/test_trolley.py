"""A trip's limits, its search and its scanner's codes, with no listener."""

import pytest

from covey_device.cart.scanner import Barcodes
from covey_device.cart.trolley import MAX_LINES, MAX_QUANTITY, Trolley
from covey_models.baskets.catalogue import Product
from covey_models.errors import CoveyError


def stocked(names):
    trolley = Trolley(60)
    trolley.catalogue = {str(n): Product(str(n), name) for n, name in enumerate(names)}
    return trolley


@pytest.mark.parametrize("codes", [[0] * (MAX_QUANTITY + 1), range(MAX_LINES + 1)])
def test_a_full_basket_takes_no_more(codes):
    trolley, (*fitting, extra) = stocked(["Tea"] * (MAX_LINES + 1)), map(str, codes)
    for code in fitting:
        trolley.scan(code)
    with pytest.raises(CoveyError, match="full"):
        trolley.scan(extra)
    assert sum(item.quantity for item in trolley.view(0).basket) == len(fitting)


@pytest.mark.parametrize("name", ["Cafe\u0301 noir", "Milk \u00bd l", "\uff34\uff45\uff41"])
def test_a_name_is_found_however_unicode_spells_it(name):
    assert [item.name for item in stocked(["Bread", name]).find(name)] == [name]


def test_a_burst_of_codes_is_cut_short():
    assert Barcodes().feed(b"".join(b"%d\r" % n for n in range(99))) == list(map(str, range(32)))
