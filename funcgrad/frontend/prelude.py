"""Python's built-in functions in plain Python, which the interpreter runs in their place.

So a `sum` over a long list becomes a rolled loop.
"""

# mypy: ignore-errors
# This is code for the interpreter, whose values have no static types.

import math

import numpy as np


def listed(items):
    result = []
    for item in items:
        result.append(item)
    return result


def extend(items, more):
    for item in listed(more):
        items.append(item)


def joined(first, second):
    result = listed(first)
    extend(result, second)
    return result


def filtered(function, items):
    return (item for item in items if (item if function is None else function(item)))


def each(items):
    for item in items:  # noqa: UP028
        yield item


def starred(function, items):
    return (function(*item) for item in items)


def combined(combine, items, limit):
    """combine(number, item) for each item, of which no more than `limit` are taken."""
    if limit == 0:
        return
    number = 0
    for item in items:
        yield combine(number, item)
        number += 1  # noqa: SIM113
        if number == limit:
            return


def sliced(items, start, stop, step=1):
    start, step = start or 0, step or 1
    numbered = combined(lambda *pair: pair, items, stop)
    return (item for k, item in numbered if k >= start and (k - start) % step == 0)


def taken_while(test, items):
    for item in items:
        if not test(item):
            return
        yield item


def dropped_while(test, items):
    is_dropping = True
    for item in items:
        is_dropping = is_dropping and bool(test(item))
        if not is_dropping:
            yield item


def filtered_false(function, items):
    return (item for item in items if not (item if function is None else function(item)))


def compressed(data, selectors):
    return (item for item, is_kept in zip(data, selectors) if is_kept)  # noqa: B905


def accumulated(iterable, func=None, *, initial=None):
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        yield total


def chained(*parts):
    return (item for part in parts for item in part)


def neighbours(items):
    if len(items):
        earlier = items[0]
        for later in items[1:]:
            yield earlier, later
            earlier = later


def pairs(items):
    return ((items[i], items[j]) for i in range(len(items)) for j in range(i + 1, len(items)))


def exact_total(items):
    """By Shewchuk's partial sums, which do not overlap. Doubles have room for no more than 40."""
    partials, used, rough = np.zeros(48), 0, 0.0
    for item in items:
        x, kept = float(item), 0
        rough += x
        for y in partials[: used if math.isfinite(rough) else 0]:
            large, small = (x, float(y)) if abs(x) >= abs(y) else (float(y), x)
            x = large + small
            if lost := small - (x - large):
                partials[kept] = lost
                kept += 1
        partials[kept], used = x, kept + 1
    return float(total(partials[:used])) if math.isfinite(rough) else rough


def distance(p, q):
    return math.hypot(*[x - y for x, y in zip(p, q, strict=True)])


def modular_power(base, exponent, modulus):
    base = base % modulus if exponent >= 0 else _inverse(base, modulus)
    result, exponent = 1 % modulus, abs(exponent)
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def _inverse(n, modulus):
    """By Euclid's algorithm."""
    x, y, factor, next_factor = abs(modulus), n % abs(modulus), 0, 1
    while y:
        x, y, factor, next_factor = y, x % y, next_factor, factor - x // y * next_factor
    if x != 1:
        raise ValueError("base is not invertible for the given modulus")
    return factor


def bit_length(n):
    n, length = abs(n), 0
    while n:
        n, length = n >> 1, length + 1
    return length


def bit_count(n):
    n = int(n) if isinstance(n, bool) else n
    return int(np.bitwise_count(np.uint64(abs(n)) if isinstance(n, int) else n))


def is_integer(x):
    return bool(np.isfinite(x) and x == np.floor(x))


def total(items, /, start=0):
    for item in items:
        start = start + item
    return start


def product(items, /, *, start=1):
    for item in items:
        start = start * item
    return start


def reduced(function, items, *initial):
    items = listed(items)
    result = initial[0] if initial else items[0]
    for item in items if initial else items[1:]:
        result = function(result, item)
    return result


def first(items, *default):
    for item in items:
        return item
    if default:
        return default[0]
    raise StopIteration


def item_at(key, items):
    return items[key]


def keys_of(items, key):
    return items if key is None else [key(item) for item in items]


def in_sorted_order(items, keys, reverse):
    """The keys are numbers or tuples of them. As in Python, equal ones keep their order."""
    if len(items) == 0:
        return items
    step = -1 if reverse else 1
    order = np.arange(len(items))[::step]
    for column in _columns(keys)[::-1]:
        order = order[np.argsort(np.array(column)[order], kind="stable")]
    return [items[k] for k in order[::step]]


def _columns(keys):
    if not isinstance(keys[0], tuple):
        return [keys]
    return [x for k in tuple(range(len(keys[0]))) for x in _columns([key[k] for key in keys])]


def index(items, wanted):
    for position, item in enumerate(items):
        if item is wanted or item == wanted:
            return position
    raise ValueError("This value is not in the list.")


def count(items, wanted):
    return total(1 for item in items if item is wanted or item == wanted)


def pop(items, position):
    item = items[position]
    for k in range(position % len(items) + 1, len(items)):
        items[k - 1] = items[k]
    items.pop()
    return item


def remove(items, wanted):
    pop(items, index(items, wanted))


def insert(items, position, item):
    place = min(max(position + len(items) if position < 0 else position, 0), len(items))
    items.append(item)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = item


def any_of(items):
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items):
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items, wanted):
    for item in items:  # noqa: SIM110
        if item is wanted or item == wanted:
            return True
    return False


def are_equal(first, second):
    if len(first) != len(second):
        return False
    for x, y in zip(first, second):  # noqa: B905, SIM110
        if not (x is y or x == y):
            return False
    return True


def in_order(compare, first, second):
    for x, y in zip(first, second):  # noqa: B905
        if x != y:
            return compare(x, y)
    return compare(len(first), len(second))


def extreme(beats, items, key=None, **options):
    """As in Python, the first of equals wins, and a NaN wins only if it comes first."""
    if len(items) == 0:
        if "default" in options:
            return options["default"]
        raise ValueError("min() or max() was given no items")
    best = items[0]
    record = best if key is None else key(best)
    for item in items[1:]:
        score = item if key is None else key(item)
        if beats(score, record):
            best, record = item, score
    return best


def bisect_left(a, x, lo=0, hi=None, *, key=None):
    return _first_that_fails(lambda item: item < x, a, lo, hi, key)


def bisect_right(a, x, lo=0, hi=None, *, key=None):
    return _first_that_fails(lambda item: not x < item, a, lo, hi, key)


def _first_that_fails(test, items, low, high, key):
    high = len(items) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if test(items[middle] if key is None else key(items[middle])):
            low = middle + 1
        else:
            high = middle
    return low


def heappush(heap, item):
    heap.append(item)
    _raise_in_heap(heap, len(heap) - 1, item, 0)


def heappop(heap):
    last = heap.pop()
    if len(heap) == 0:
        return last
    least = heap[0]
    _sink_in_heap(heap, 0, last)
    return least


def heapify(heap):
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink_in_heap(heap, top, heap[top])


def _raise_in_heap(heap, hole, item, top):
    while hole > top and item < heap[(hole - 1) // 2]:
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = item


def _sink_in_heap(heap, top, item):
    """The hole goes down to a leaf before the item rises, which leaves the list as Python does."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole] = heap[child]
        hole = child
    _raise_in_heap(heap, hole, item, top)
