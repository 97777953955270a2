# The tests of isolation.
