import pytest

from feedback_middleware.oversight import ApprovalPending, QueueApprover, with_oversight


def queued(store, effect, timeout=60, wait=False, **options):
    """An action that needs approval through the store. `effect` gets its arguments."""

    def pay(to, amount=5):
        effect((to, amount))
        return "paid"

    return with_oversight(approver=QueueApprover(store, timeout=timeout, wait=wait), **options)(pay)


def opened(action, *args):
    with pytest.raises(ApprovalPending) as pending:
        action(*args)
    return pending.value.id


def kinds(store):
    return [event.kind for event in store.events()]
