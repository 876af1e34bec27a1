"""Every guard, in the order of the traps."""

from guards import traps_01_13, traps_14_26

GUARDS = [*traps_01_13.GUARDS, *traps_14_26.GUARDS]
