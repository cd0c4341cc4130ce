// The kernels that nvcc compiled, as part of the library.
__asm__(".section .rodata\n"
        ".balign 64\n"
        ".global qt_cuda_image\n"
        ".hidden qt_cuda_image\n"
        "qt_cuda_image:\n"
        ".incbin \"" QT_CUDA_IMAGE "\"\n"
        ".previous");
