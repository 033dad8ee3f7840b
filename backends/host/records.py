"""Records: the linked list of kernel calls that the dispatcher walks.

Addresses and sizes live here and not in machine code, which can therefore be shared and cached.
"""

from enum import IntEnum


class RecordWord(IntEnum):
    """The 64-bit words of a record. One with neither kernel nor flag is a return to Python."""

    KERNEL = 0
    NEXT = 1
    CYCLES = 2  # counted against the time until the next return to Python
    BEGIN = 3  # the turns of the kernel's shared loop
    END = 4
    CHUNKS = 5  # into how many pieces threads cut those turns, or 0
    FLAG = 6  # the address of a boolean
    OTHERWISE = 7  # the next record if it is false
    LAST_START = 8  # the kernel's arguments begin here
    POINTERS = 9


class SharedWord(IntEnum):
    """The words that the threads running a program share. Each of the first two has its own cache line."""

    CLAIMS = 0  # the shared record's place (32 bits), and its unclaimed chunks' front and back (16 each)
    DONE = 8  # how many chunks are finished
    ROUNDS_LEFT = 16  # for how many more rounds of waiting the workers are wanted
    PRESENT = 17  # how many of them are here
    RECORDS = 18  # the address that places count from
    START = 24  # the program's first record
    STOP = 25  # the record at which `run` left it to Python
    IS_BRIEF = 26  # whether `run` keeps the GIL
    RUNS = 27  # how often `run` has been called
    SIZE = 32
