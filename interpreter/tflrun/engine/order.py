"""The order in which a subgraph's operators run."""

from tflparse import ir


def execution_order(subgraph: ir.Subgraph) -> list[int]:
    """The operators as listed, except that each waits for those that produce its inputs.

    Those on a cycle come last, where reading what is not yet written gives them away.
    """
    producers: dict[int, int] = {}
    for position, operator in enumerate(subgraph.operators):
        for index in operator.outputs:
            if 0 <= index < len(subgraph.tensors) and not subgraph.tensors[index].is_variable:
                producers.setdefault(index, position)
    for index in subgraph.inputs:
        producers.pop(index, None)

    if all(
        producers.get(index, -1) < position
        for position, operator in enumerate(subgraph.operators)
        for index in operator.inputs
    ):
        return list(range(len(subgraph.operators)))
    import heapq

    waiting: list[int] = []
    followers: list[list[int]] = [[] for _ in subgraph.operators]
    for position, operator in enumerate(subgraph.operators):
        awaited = {producers[index] for index in operator.inputs if index in producers}
        waiting.append(len(awaited))
        for producer in awaited:
            followers[producer].append(position)

    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return order + [position for position, count in enumerate(waiting) if count]
