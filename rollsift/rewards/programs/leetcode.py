"""LeetCode's linked lists and trees, and the helpers with which its tests build and compare them.

The judge has its own, so an expected list never passes through the program's classes.
"""

from collections import deque
from typing import Any

HELPERS = ("list_node", "tree_node", "is_same_list", "is_same_tree")
CLASSES = ("ListNode", "TreeNode")


class ListNode:
    """A node of a singly linked list."""

    def __init__(self, val: Any = 0, next: Any = None) -> None:
        self.val, self.next = val, next


class TreeNode:
    """A node of a binary tree."""

    def __init__(self, val: Any = 0, left: Any = None, right: Any = None) -> None:
        self.val, self.left, self.right = val, left, right


def list_node(values: list[Any]) -> ListNode | None:
    head = None
    for value in reversed(values):
        head = ListNode(value, head)
    return head


def tree_node(values: list[Any]) -> TreeNode | None:
    """Builds a tree from its values in level order, where None is a missing child."""
    nodes = [None if value is None else TreeNode(value) for value in values]
    children = iter(nodes[1:])
    for node in filter(None, nodes):
        node.left, node.right = next(children, None), next(children, None)
    return nodes[0] if nodes else None


def is_same_list(first: Any, second: Any) -> bool:
    return _is_same(first, second, ("next",))


def is_same_tree(first: Any, second: Any) -> bool:
    return _is_same(first, second, ("left", "right"))


def _is_same(first: Any, second: Any, links: tuple[str, ...]) -> bool:
    pairs = deque([(first, second)])
    while pairs:
        one, other = pairs.popleft()
        if one is None or other is None:
            if one is not other:
                return False
        elif one.val != other.val:
            return False
        else:
            pairs.extend((getattr(one, link), getattr(other, link)) for link in links)
    return True
