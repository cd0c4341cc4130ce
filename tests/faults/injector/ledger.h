// What the program holds. Whatever is left when it ends is a leak, as is a descriptor that is still open.
#pragma once

void ledger_enter(const void *memory);
// One that was never entered is ignored.
void ledger_strike(const void *memory);
