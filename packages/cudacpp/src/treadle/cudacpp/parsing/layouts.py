"""Turns libclang's types into `cpp_types`, and tells how classes are built and copied."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from treadle.compiler import ir
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp import limits
from treadle.cudacpp.parsing import clang18
from treadle.cudacpp.parsing.nodes import Node, Tree, library

# Values of CXTypeKind. The bindings raise on those that they have no name for.
_VOID, _BOOL, _NULLPTR, _POINTER, _RECORD, _ENUM = 2, 3, 24, 101, 105, 106
_UNSIGNED, _SIGNED, _FLOATS = range(4, 12), range(13, 20), (21, 22, 23)
_REFERENCES, _FUNCTIONS, _ARRAY, _OPEN_ARRAY = (103, 104), (110, 111), 112, 114
_PRELUDE_FLOAT = "__td_"
_ANY_REFERENCE = re.compile(r"type-parameter-[\d-]+ &&?(\.\.\.)?")


@dataclass
class ClassInfo:
    """What the lowering needs to know of a class beyond its layout."""

    # The declaration of each of the record's fields, or None for a base class.
    members: list[Node | None] = field(default_factory=list)
    has_constructors: bool = False
    default_constructor: Node | None = None  # one that the user wrote and that does something
    hides_default: bool = False  # only a constructor template can take no arguments
    is_instance: bool = False  # of a template: libclang shows only the template's members
    copies_itself: bool = False  # it or a member has a copy or move operation of its own
    part_copies_itself: bool = False  # a member or a base has
    hides_base: bool = False  # a base depends on a template parameter, so it is only bytes here
    base_may_act: bool = False  # and it may have work to do when it is made or copied
    levels: int = 1  # of structs within it, and itself
    total_members: int = 0  # with those of its members. An array counts as one element


class Layouts:
    """The types of one translation unit. Equal types are one object."""

    def __init__(self, tree: Tree, declarations: list[Node]) -> None:
        self.tree = tree
        self._declarations = declarations
        self.classes: dict[t.CppType, ClassInfo] = {}
        self._types: dict[int, t.CppType] = {}
        self._of_nodes: dict[Node, t.CppType] = {}
        self._depth = 0

    def of(self, node: Node) -> t.CppType:
        if node not in self._of_nodes:
            self._of_nodes[node] = self.convert(node.type)
        return self._of_nodes[node]

    def convert(self, type: Any) -> t.CppType:
        type = type.get_canonical()
        key = clang18.type_identity(type)
        if key not in self._types:
            if self._depth == limits.TYPE_LEVELS.most:
                return t.CppType(type.spelling, problem=limits.TYPE_LEVELS.refusal)
            self._depth += 1
            self._types[key] = self._new(type, key)
            self._depth -= 1
        return self._types[key]

    def _new(self, type: Any, key: int) -> t.CppType:
        kind, name = type._kind_id, type.spelling.replace("(anonymous namespace)::", "")
        if kind == _VOID or kind in _FUNCTIONS:
            return t.VOID
        if kind == _POINTER or kind in _REFERENCES:
            to = self.convert(type.get_pointee())
            return t.PointerType(name, 8, 8, to=to, is_reference=kind != _POINTER)
        if kind == _NULLPTR:
            return t.PointerType(name, 8, 8, to=t.VOID)
        if kind in (_ARRAY, _OPEN_ARRAY):
            element = self.convert(type.get_array_element_type())
            return t.array_of(element, max(type.get_array_size(), 0))
        name = name.removeprefix("const ").removeprefix("volatile ")
        if kind == _RECORD:
            return self._record(type, key, name)
        if kind == _ENUM:
            if name.startswith(_PRELUDE_FLOAT):
                return t.scalar(ir.type_named(name.removeprefix(_PRELUDE_FLOAT)))
            return self.convert(type.get_declaration().enum_type)
        if kind == _BOOL:
            return t.scalar(ir.BOOL, name)
        if kind in _UNSIGNED or kind in _SIGNED:
            return t.scalar(ir.integer_type(8 * type.get_size(), kind in _SIGNED), name)
        if kind in _FLOATS:  # device code treats long double as double
            return t.scalar(ir.F32 if type.get_size() == 4 else ir.F64, name)
        return t.CppType(name, problem=f"the type '{name}' is not supported")

    def _record(self, type: Any, key: int, name: str) -> t.CppType:
        declaration = self.tree.node(type.get_declaration())
        if declaration.is_invalid or type.get_size() < 0:
            return t.CppType(name, problem=f"the type '{name}' is incomplete or has errors")
        is_union = declaration.kind == "UNION_DECL"
        record = t.Record(name, type.get_size(), type.get_align(), is_union=is_union)
        self._types[key] = record  # its members may point to it
        info = self.classes[record] = ClassInfo()
        written = _as_written(declaration)
        info.is_instance = written is not declaration
        members = [self.tree.node(cursor) for cursor in type.get_fields()]
        bases = [child for child in written.children if child.kind == "CXX_BASE_SPECIFIER"]
        record.problem = self._excess(info, [*members, *bases])
        if record.problem:  # for each offset, libclang would walk over all that is within
            return record
        for member in members:
            cursor = member.cursor
            member_type, offset = self.of(member), cursor.get_field_offsetof() // 8
            if cursor.is_bitfield():
                record.problem = f"bit-fields are not supported ('{member.name}' of '{name}')"
            elif offset % member_type.align or record.align % member_type.align:
                record.problem = f"packed structs are not supported ('{name}')"
            is_named = member.name.isidentifier()
            record.fields.append(t.Field(member.name if is_named else "", member_type, offset))
            info.members.append(member)
        self._add_bases(record, info, written, type)
        _read_methods(record, info, written)
        for part in record.fields:
            inner = t.innermost(part.type)
            record.problem = record.problem or inner.problem
            info.part_copies_itself |= inner in self.classes and self.classes[inner].copies_itself
        info.copies_itself |= info.part_copies_itself
        return record

    def _excess(self, info: ClassInfo, parts: list[Node]) -> str:
        """The refusal, if a class with these members and bases is past a limit."""
        info.total_members = len(parts)
        for part in parts:
            if inner := self.classes.get(t.innermost(self.of(part))):
                info.levels = max(info.levels, inner.levels + 1)
                info.total_members += inner.total_members
        if info.levels > limits.STRUCT_LEVELS.most:
            return limits.STRUCT_LEVELS.refusal
        return limits.MEMBERS.refusal if info.total_members > limits.MEMBERS.most else ""

    def _add_bases(self, record: t.Record, info: ClassInfo, written: Node, type: Any) -> None:
        """Only layouts in which every base with data starts at offset 0 are accepted."""
        bases: list[t.CppType] = []
        for child in written.children:
            if child.kind != "CXX_BASE_SPECIFIER":
                continue
            if library().clang_isVirtualBase(child.cursor):
                record.problem = f"virtual base classes are not supported ('{record.name}')"
            if child.type._kind_id == _RECORD:
                bases.append(self.of(child))
                continue
            # The base depends on a template parameter, and libclang does not say what it became.
            info.hides_base = True
            given = map(type.get_template_argument_type, range(type.get_num_template_arguments()))
            takes_class = any(each.get_canonical()._kind_id == _RECORD for each in given)
            if not self._is_plain_base(child, record, takes_class):
                info.base_may_act = info.part_copies_itself = True
            size = record.fields[0].offset if record.fields else record.size
            bases.append(t.words(size, record.align))
        if len(bases) > 1 and sum(bool(base.size and t.leaf_types(base)) for base in bases) > 1:
            record.problem = f"several base classes with data are not supported ('{record.name}')"
        for earlier, base in itertools.combinations(bases, 2):
            # Two objects of one class cannot share an address, so the later one moves.
            if t.leaf_types(base) and _classes_at_start(earlier) & _classes_at_start(base):
                record.problem = f"a base class that repeats is not supported ('{record.name}')"
        record.fields[:0] = [t.Field("", base, 0) for base in bases]
        info.members[:0] = [None] * len(bases)

    def _is_plain_base(self, base: Node, record: t.Record, takes_class: bool) -> bool:
        """Whether no form of the base's template does anything when it is made or copied."""
        template = next((c.referenced for c in base.children if c.kind == "TEMPLATE_REF"), None)
        if template is None:
            return False
        forms = [n for n in self._declarations if n.name == template.name]
        for form in (template, *forms):
            _read_methods(record, found := ClassInfo(), form)
            if found.default_constructor or found.hides_default or found.copies_itself:
                return False
            for member in form.children:
                if member.kind == "CXX_BASE_SPECIFIER" and not self._is_inert(self.of(member)):
                    return False
                if member.kind != "FIELD_DECL":
                    continue
                is_parameter = member.type.spelling.startswith("type-parameter-")
                is_number = isinstance(self.of(member), t.Scalar | t.PointerType)
                if member.initializer or not (is_number or (is_parameter and not takes_class)):
                    return False
        return True

    def _is_inert(self, base: t.CppType) -> bool:
        """Whether a base class has neither data nor anything to do."""
        if not isinstance(base, t.Record) or base.fields or base.problem:
            return False
        info = self.classes[base]
        return not (info.default_constructor or info.hides_default or info.copies_itself)

    def offset_of(self, member: Node, within: t.CppType) -> int:
        """libclang may skip the anonymous members that lie between a member and its object."""
        offset: int = member.cursor.get_field_offsetof() // 8
        owner = member.parent
        if not (owner and owner.is_anonymous_record and owner.parent) or self.of(owner) is within:
            return offset
        outer = self.of(owner.parent)
        if not isinstance(outer, t.Record):
            raise member.error("anonymous unions are supported only inside a class")
        members = self.classes[outer].members
        holder = next(each for each in members if each and self.of(each) is self.of(owner))
        return offset + self.offset_of(holder, within)


def _classes_at_start(type: t.CppType) -> set[t.CppType]:
    type = t.innermost(type)
    if not isinstance(type, t.Record):
        return set()
    return {type}.union(*(_classes_at_start(f.type) for f in type.fields if f.offset == 0))


def _as_written(declaration: Node) -> Node:
    """The class itself, or the template that it is an instance of."""
    shown = ("FIELD_DECL", "CXX_BASE_SPECIFIER", "CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR")
    template = declaration.template
    if template is None or any(child.kind in shown for child in declaration.children):
        return declaration
    while template.definition is None and template.template:  # a member of another template
        template = template.template
    return template.definition or template


def _read_methods(record: t.Record, info: ClassInfo, written: Node) -> None:
    for method in written.children:
        cursor, kind = method.cursor, method.kind
        if kind == "FUNCTION_TEMPLATE" and method.name.partition("<")[0] == written.name:
            _read_constructor_template(info, method)
        if kind not in ("CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR"):
            continue
        if cursor.is_virtual_method():
            record.problem = f"virtual functions are not supported ('{record.name}')"
        if cursor.is_default_method() or cursor.is_deleted_method():
            continue
        if kind == "DESTRUCTOR" and method.has("CUDADEVICE_ATTR") and _does_something(method):
            record.problem = f"destructors with a body are not supported ('{record.name}')"
        elif kind == "CONSTRUCTOR":
            info.has_constructors = True
            info.copies_itself |= cursor.is_copy_constructor() or cursor.is_move_constructor()
            if cursor.is_default_constructor() and _does_something(method):
                info.default_constructor = method
        elif kind == "CXX_METHOD":
            info.copies_itself |= cursor.is_copy_assignment_operator_method()
            info.copies_itself |= cursor.is_move_assignment_operator_method()

    constructors = (each for each in written.children if each.kind == "CONSTRUCTOR")
    if any(each.cursor.is_default_constructor() for each in constructors):
        info.hides_default = False  # it wins over a template


def _read_constructor_template(info: ClassInfo, template: Node) -> None:
    """libclang does not say which instance an implicit call chose, so note that it may be one."""
    parameters = [child for child in template.children if child.kind == "PARM_DECL"]
    needed = [p for p in parameters if not (p.initializer or p.type.spelling.endswith("..."))]
    info.has_constructors = True
    info.hides_default |= not needed
    if parameters and len(needed) < 2:
        info.copies_itself |= bool(_ANY_REFERENCE.fullmatch(parameters[0].type.spelling))


def _does_something(method: Node) -> bool:
    defined = method.definition
    return not (defined and defined.body) or bool(defined.operands or defined.body.children)
