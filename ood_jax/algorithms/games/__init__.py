"""How agents learn a referential game. The agents themselves are in `nets`.

`channels` draws symbols, `game` plays rounds and gives their loss, and `population` takes steps.
"""
