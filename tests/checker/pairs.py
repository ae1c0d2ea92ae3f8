"""Faulty kernels and their fixes. `<<wrong|right>>` marks the difference, and `#!` the lines that must be named.

Each runs as 4 groups of 40, over integer arrays `a`, `b` and `c` of 200 zeros; `me` is the local id, `g` the group.
"""

TILE = "t = fa.local_array(40, np.int32)\n"

# The kind, words of the advice, and the kernel.
PAIRS = {
    "histogram with +=": ("race", "fa.atomic.add", "<<a[i % 4] += 1|fa.atomic.add(a, i % 4, 1)>> #!"),
    "maximum by read and write": ("race", "fa.atomic", "<<a[0] = max(a[0], i)|fa.atomic.max(a, 0, i)>> #!"),
    "everyone sets a flag": ("race", "fa.atomic.store", "<<a[0] = 1|fa.atomic.store(a, 0, 1)>> #!"),
    "stencil in place": ("race", "two launches|barrier", "v = a[i + 1] #!\n<<a|b>>[i] = v #!"),
    "scatter whose indices repeat": ("race", "its own element", "a[<<i // 2|i>>] = i #!"),
    "counter read back with a plain load": ("race", "Make both atomic", "<<fa.atomic.add(a, 0, 1)|k = fa.atomic.add(a, 0, 1)>> #!\n<<k = a[0]|pass>> #!\nc[i] = k"),
    "result cleared inside the kernel": ("race", "Make both atomic", "if i == 0:\n    <<a|b>>[0] = 0 #!\nfa.barrier()\nfa.atomic.add(a, 0, 1) #!"),
    "a plain peek before an atomic": ("race", "Make both atomic", "if <<a[0]|fa.atomic.load(a, 0)>> < i: #!\n    fa.atomic.max(a, 0, i) #!"),
    "barrier taken for a grid barrier": ("race", "two launches", "a[i] = i #!\nfa.barrier()\nb[i] = a[<<(i + 40) % 160|g * 40 + 39 - me>>] #!"),
    "no barrier after filling a tile": ("race", "barrier", TILE + "t[me] = i #!\n<<pass|fa.barrier()>>\na[i] = t[39 - me] #!"),
    "no barrier before refilling a tile": (
        "race", "barrier",
        TILE + "for k in range(2):\n    t[me] = k #!\n    fa.barrier()\n    a[i] += t[39 - me] #!\n    <<pass|fa.barrier()>>",
    ),
    "no barrier after clearing bins": ("race", "barrier", TILE + "t[me] = 0 #!\n<<pass|fa.barrier()>>\nfa.atomic.add(t, i % 3, 1) #!"),
    "no barrier before flushing bins": (
        "race", "barrier",
        TILE + "t[me] = 0\nfa.barrier()\nfa.atomic.add(t, i % 3, 1) #!\n<<pass|fa.barrier()>>\nfa.atomic.add(a, me, t[me]) #!",
    ),
    "reduction that trusts lockstep": (
        "race", "barrier",
        TILE + "t[me] = i\nfa.barrier()\nfor step in (4, 2, 1):\n    if me < step:\n        t[me] += t[me + step] #!\n    <<pass|fa.barrier()>>",
    ),
    "scan that reads and writes in one step": (
        "race", "barrier",
        TILE + "t[me] = i\nfa.barrier()\nv = t[max(me - 1, 0)] #!\n<<pass|fa.barrier()>>\nt[me] += v #!",
    ),
    "broadcast through a tile": ("race", "barrier", TILE + "if me == 0:\n    t[0] = g #!\n<<fa.fence()|fa.barrier()>>\na[i] = t[0] #!"),
    "shuffle taken for a group barrier": (
        "race", "barrier", TILE + "t[me] = i #!\nfa.subgroup.ballot(True)\na[i] = t[<<39 - me|me ^ 1>>] #!",
    ),
    "relaxed flag": (
        "race", "store on line 6 `release` and the load on line 8 `acquire`",
        "if me == 0:\n    a[g] = 5 #!\n    fa.atomic.store(b, g, 1<<|, order='release'>>)\nfor k in range(20):\n"
        "    if fa.atomic.load(b, k % 4<<|, order='acquire'>>):\n        c[i] = a[k % 4] #!",
    ),
    "release with no acquire": (
        "race", "acq_rel",
        "a[i] = i #!\nif fa.atomic.add(b, 0, 1, order='<<release|acq_rel>>') == 159:\n    c[0] = a[(i + 50) % 160] #!",
    ),
    "acquire with no release": (
        "race", "acq_rel",
        "a[i] = i #!\nif fa.atomic.add(b, 0, 1, order='<<acquire|seq_cst>>') == 159:\n    c[0] = a[(i + 50) % 160] #!",
    ),
    "last group without fences": (
        "race", "acq_rel",
        "a[i] = i #!\nfa.barrier()\nif me == 0:\n    <<pass|fa.fence('release')>>\n    if fa.atomic.add(b, 0, 1) == 3:\n"
        "        fa.fence('acquire')\n        c[0] = a[(i + 50) % 160] #!",
    ),
    "data written after its release": (
        "race", "two launches|barrier",
        "<<pass|a[i] = i>>\nlast = fa.atomic.add(b, 0, 1, order='acq_rel') == 159\n<<a[i] = i|pass>> #!\nif last:\n    c[0] = a[(i + 50) % 160] #!",
    ),
    "a store that breaks a release sequence": (
        "race", "`release`",
        "if me == 0:\n    a[g] = 5 #!\n    fa.atomic.store(b, g, 1, order='release')\n    fa.atomic.<<store(b, g, 2)|add(b, g, 1)>>\n"
        "for k in range(20):\n    if fa.atomic.load(b, k % 4, order='acquire') == 2:\n        c[i] = a[k % 4] #!",
    ),
    "group scope across groups": ("scope", 'scope="device"', "fa.atomic.add(a, 0, 1, scope='<<work_group|device>>') #!"),
    "sub-group scope across a group": ("scope", 'scope="work_group"', "fa.atomic.add(a, g, 1, scope='<<sub_group|work_group>>') #!"),
    "one side too narrow": (
        "scope", "line 5", "if g == 0:\n    fa.atomic.add(a, 0, 1, scope='<<work_group|system>>') #!\nelse:\n    fa.atomic.add(a, 0, 1) #!",
    ),
    "group fence for a device flag": (
        "scope", "line 5",
        "a[i] = i #!\nfa.fence('release', '<<work_group|device>>')\nif fa.atomic.add(b, 0, 1, order='acquire') == 159:\n    c[0] = a[(i + 50) % 160] #!",
    ),
    "bins never cleared": ("uninitialized", "write the element first", TILE + "<<pass|t[me] = 0>>\nfa.barrier()\nfa.atomic.add(t, me, 1) #!"),
    "tile larger than the group": (
        "uninitialized", "barrier", "t = fa.local_array(64, np.int32)\nfor k in range(me, <<40|64>>, 40):\n    t[k] = 0\nfa.barrier()\na[i] = t[63 - me] #!",
    ),
    "private accumulator": ("uninitialized", "Private arrays", "p = fa.private_array(2, np.int32)\np[<<0|1>>] = 0\np[1] += i #!\na[i] = p[1]"),
    "no guard on the tail": ("bounds", "index 200 is out of range|Test the index", "if <<True|2 * i < len(a)>>:\n    a[2 * i] = 1 #!"),
    "queue that overflows": ("bounds", "'b'", "for _ in range(2):\n    k = fa.atomic.add(a, 0, 1)\n    if <<k <= len(b)|k < len(b)>>:\n        b[k] = i #!"),
    "halo of a tile": ("bounds", "'t'", TILE + "t[me] = i\nfa.barrier()\na[i] = t[<<me + 1|(me + 1) % 40>>] #!\nfa.barrier()"),
    "spin lock": (
        "stuck", "fa.atomic.update",
        "<<while fa.atomic.compare_exchange(b, 0, 0, 1, order='acquire'):|if False:>> #!\n    pass\n"
        "<<a[0] += 1|fa.atomic.update(a, 0, lambda v: v + 1)>>\nfa.atomic.store(b, 0, 0, order='release')",
    ),
    "home-made grid barrier": (
        "stuck", "launch twice", "fa.atomic.add(b, 0, 1)\nn = 0\n<<while|if>> fa.atomic.load(b, 0) < 160: #!\n    n += 1\na[i] = n",
    ),
    "waiting for the group before": (
        "stuck", "'b'",
        "ready = g == 0\nwhile not ready:\n    ready = <<fa.atomic.load(b, g - 1) > 0|True>> #!\nfa.atomic.store(b, g, 1)",
    ),
    "polling by adding zero": ("stuck", "'b'", "fa.atomic.add(b, 0, 1)\n<<while|if>> fa.atomic.add(b, 0, 0) < 160: #!\n    fa.atomic.add(b, 1, 1)"),
    "flag that no one sets": ("stuck", "another work-item", "<<while|if>> a[0] == 0: #!\n    pass"),
    "step that skips its end": ("stuck", "Make sure that this loop ends", "k = 0\nwhile <<k != 5|k < 5>>: #!\n    k += 2\na[i] = k"),
}  # fmt: skip
