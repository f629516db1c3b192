"""Loading of object files into executable memory, where they stay until the process ends.

LLVM's JIT linker loads any object file, but its own import takes longer than many commands compute. For x86-64 the
code has only absolute 64-bit relocations, so on Linux it is linked here.
"""

import ctypes
import functools
import mmap
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_ELF_HEADER = struct.Struct("<6s12xH20xQ12xH2x")
_SECTION_HEADER = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_ELF64_LITTLE_ENDIAN, _EM_X86_64, _R_X86_64_64 = b"\x7fELF\x02\x01", 62, 1
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA, _SHT_X86_64_UNWIND = 1, 2, 4, 0x70000001
_SHF_WRITE, _SHF_ALLOC = 1, 2
_METH_FASTCALL = 0x80


class _Section(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def find_symbol(name: str) -> int | None:
    """Return the address of a symbol of Python or of the C library, or None if neither exports it."""
    for library in _open_libraries():
        if (function := getattr(library, name, None)) is not None:
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


@functools.cache
def _open_libraries() -> list[Any]:
    return [ctypes.pythonapi, ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)]


def _map_executable(size: int, link: Callable[[int], bytes]) -> int | None:
    """Map `link(address)`, of `size` bytes, at `address`. Return that, or None if the system refuses."""
    libc, pointer, word = _open_libraries()[-1], ctypes.c_void_p, ctypes.c_size_t
    map_memory = ctypes.CFUNCTYPE(ctypes.c_ssize_t, pointer, word, *[ctypes.c_int] * 3, word)(("mmap", libc))
    address = map_memory(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if address == -1:
        return None
    ctypes.memmove(address, link(address), size)
    return None if libc.mprotect(pointer(address), word(size), mmap.PROT_READ | mmap.PROT_EXEC) else address


def _link_elf(object_code: bytes, entry_name: str) -> int | None:
    """Return the address of `entry_name`, or None if the file needs more than read-only sections and `R_X86_64_64`."""
    magic, machine, table_offset, section_count = _ELF_HEADER.unpack_from(object_code)
    if sys.platform != "linux" or magic != _ELF64_LITTLE_ENDIAN or machine != _EM_X86_64:
        return None
    section_table = object_code[table_offset : table_offset + section_count * _SECTION_HEADER.size]
    sections = list(map(_Section._make, _SECTION_HEADER.iter_unpack(section_table)))

    def read_section(section: _Section) -> bytes:
        return object_code[section.offset : section.offset + section.size]

    image, section_offsets = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _SHF_ALLOC and section.type != _SHT_X86_64_UNWIND:  # No exception unwinds a kernel.
            if section.type != _SHT_PROGBITS or section.flags & _SHF_WRITE or section.alignment > mmap.PAGESIZE:
                return None
            image += bytes(-len(image) % max(section.alignment, 1))
            section_offsets[index] = len(image)
            image += read_section(section)

    symbol_table = next(section for section in sections if section.type == _SHT_SYMTAB)
    names = read_section(sections[symbol_table.link])
    symbols = [
        (names[name_offset : names.index(0, name_offset)].decode(), section_index, value)
        for name_offset, section_index, value in _SYMBOL.iter_unpack(read_section(symbol_table))
    ]
    internal_offsets = {
        index: section_offsets[section_index] + value
        for index, (_, section_index, value) in enumerate(symbols)
        if section_index in section_offsets
    }
    internal_references = []
    for section in sections:
        if section.type == _SHT_RELA and section.info in section_offsets:
            for offset, relocation_type, symbol_index, addend in _RELOCATION.iter_unpack(read_section(section)):
                offset += section_offsets[section.info]
                if relocation_type != _R_X86_64_64:
                    return None
                if symbol_index in internal_offsets:
                    internal_references.append((offset, internal_offsets[symbol_index] + addend))
                elif (symbol_address := find_symbol(symbols[symbol_index][0])) is None:
                    return None
                else:
                    struct.pack_into("<q", image, offset, symbol_address + addend)

    def relocate_image(address: int) -> bytes:
        for offset, target_offset in internal_references:
            struct.pack_into("<q", image, offset, address + target_offset)
        return bytes(image)

    entry_offset = next(offset for index, offset in internal_offsets.items() if symbols[index][0] == entry_name)
    address = _map_executable(len(image), relocate_image)
    return None if address is None else address + entry_offset


@functools.cache
def _create_engine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module = binding.parse_assembly("")
    module.triple = binding.get_process_triple()
    machine = binding.Target.from_triple(module.triple).create_target_machine(jit=True)
    return binding.create_mcjit_compiler(module, machine)


def _link_with_llvm(object_code: bytes, entry_name: str) -> int:
    from llvmlite import binding

    engine = _create_engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine.get_function_address(entry_name)


def load_object(object_code: bytes, entry_name: str) -> int:
    """Load an object file, which must be intact, and return the address of its function `entry_name`."""
    return _link_elf(object_code, entry_name) or _link_with_llvm(object_code, entry_name)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def make_builtin_function(name: str, address: int) -> Callable[..., Any]:
    """Return a built-in function for the `METH_FASTCALL` code at `address`, whose `self` is the type `np.ndarray`."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # The function points to it, but holds no reference.
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), np.ndarray, None)
