"""Types every shell, console and Python block of every page.

A page is typed from top to bottom on a `broker up`. One that needs more, or whose results are worth a look,
has a walk: a function that takes the page and any fixtures. What cannot be typed is in `pages.NOT_TYPED`.
"""

import inspect

from tests.manual import admin_walks, user_walks
from tests.manual.pages import Page, each_page

WALKS = {
    "README.md": user_walks.readme,
    "docs/ads.md": user_walks.ads,
    "docs/cluster.md": admin_walks.cluster,
    "docs/dashboard.md": user_walks.dashboard,
    "docs/delegation.md": admin_walks.delegation,
    "docs/expressions.md": user_walks.expressions,
    "docs/faults.md": user_walks.without_a_site,
    "docs/hosts.md": user_walks.hosts,
    "docs/interactive.md": user_walks.interactive,
    "docs/jobs.md": user_walks.jobs,
    "docs/matchmaking.md": user_walks.matchmaking,
    "docs/migrating.md": user_walks.migrating,
    "docs/operating.md": admin_walks.operating,
    "docs/planning.md": user_walks.planning,
    "docs/policies.md": user_walks.without_a_site,
    "docs/python.md": user_walks.python,
    "docs/queue-order.md": user_walks.queue_order,
    "docs/reservations.md": user_walks.reservations,
    "docs/simulation.md": user_walks.simulation,
}


@each_page
def test_typing_the_page(name, request):
    page = Page(name)
    if page.untyped:
        walk = WALKS.get(name, user_walks.from_top_to_bottom)
        _, *fixtures = inspect.signature(walk).parameters
        walk(page, *map(request.getfixturevalue, fixtures))
    assert page.untyped == []
