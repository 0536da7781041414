# The firmware of the emulated PC: from reset to 64-bit mode with AVX-512 on, then one call.
# It is 64 KiB, seen at ROM. Nothing handles faults, so any fault ends the emulator.
.intel_syntax noprefix
.set ROM, 0xF0000
.set PAGE_TABLES, 0x100000
.set IMAGE, 0x200000  # starts with the function, its four arguments and the end; the stack is below
.set DESCRIPTOR_TABLE, 0xFFE0

.code16
start:
    cli
    lgdt cs:[DESCRIPTOR_TABLE]
    mov eax, 0x33  # native FPU errors, protection
    mov cr0, eax
    .byte 0x66, 0xEA  # a far jump, into segment 8
    .long ROM + protected_mode - start
    .word 8

.code32
protected_mode:
    mov eax, 16
    mov ds, eax
    mov ss, eax
    # Bochs reads the image into one piece of its memory, but deals that out in blocks as they are first used.
    mov eax, IMAGE
next_block:
    mov bl, [eax]
    add eax, 0x10000
    cmp eax, [IMAGE + 40]
    jb next_block

    # Map the first GiB to itself, in writable pages of 2 MiB.
    mov dword ptr [PAGE_TABLES], PAGE_TABLES + 0x1003
    mov dword ptr [PAGE_TABLES + 0x1000], PAGE_TABLES + 0x2003
    mov edi, PAGE_TABLES + 0x2000
    mov eax, 0x83
    mov ecx, 512
next_page:
    mov [edi], eax
    add eax, 0x200000
    add edi, 8
    loop next_page
    mov eax, PAGE_TABLES
    mov cr3, eax

    mov eax, 0x40620  # OSXSAVE, OSXMMEXCPT, OSFXSR, PAE
    mov cr4, eax
    mov ecx, 0xC0000080  # EFER
    mov eax, 0x100  # long mode
    xor edx, edx
    wrmsr
    mov eax, 0x80000033  # paging too
    mov cr0, eax
    .byte 0xEA
    .long ROM + long_mode - start
    .word 24

.code64
long_mode:
    xor ecx, ecx
    mov eax, 0xE7  # XCR0: x87, SSE, AVX, mask registers and both parts of ZMM
    xsetbv
    mov esp, IMAGE
    mov rdi, [rsp + 8]
    mov rsi, [rsp + 16]
    mov rdx, [rsp + 24]
    mov rcx, [rsp + 32]
    call [rsp]
    xchg bx, bx  # stops in the debugger of Bochs
    hlt

descriptors:
    .quad 0
    .quad 0x00CF9B000000FFFF  # 32-bit code
    .quad 0x00CF93000000FFFF  # data
    .quad 0x00209B0000000000  # 64-bit code
.org DESCRIPTOR_TABLE
    .word 31
    .long ROM + descriptors - start

.org 0xFFF0  # where the CPU starts
    .byte 0xEA
    .word 0, ROM >> 4
.org 0x10000
