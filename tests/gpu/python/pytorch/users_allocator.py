"""A pluggable allocator over two C functions, such as cuMemAlloc and cuMemFree."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

from isolated import torch


class UsersAllocator:
    def __init__(self, alloc, free):
        self.given = {}

        @ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
        def take(size, device, stream):
            pointer = c_void_p()
            if alloc(ctypes.byref(pointer), c_size_t(size)) == 0:
                self.given[pointer.value] = size
            return pointer.value

        @ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)
        def give_back(pointer, size, device, stream):
            assert self.given.pop(pointer) == size
            free(c_void_p(pointer))

        self._callbacks = take, give_back
        addresses = (ctypes.cast(each, c_void_p).value for each in self._callbacks)
        self.plugged = torch._C._cuda_customAllocator(*addresses)
