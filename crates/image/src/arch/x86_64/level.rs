//! The ABI's levels of x86-64, and how a job is held to one.
//!
//! Libraries are held by their own variables. A process counts as held if its glibc was.

use super::cpu::{Cpu, Register, bits_other_than};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuLevel {
    V2,
    V3,
    V4,
}

const NAMES: [&str; 3] = ["x86-64-v2", "x86-64-v3", "x86-64-v4"];

/// What each level adds.
const FEATURES: [&[&str]; 3] = [
    &["cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"],
    &["abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"],
    &["avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"],
];

const TUNABLE: &str = "glibc.cpu.hwcaps=";

/// What glibc would use of the next level, and last of no level. Before 2.33 some names end in `_Usable`.
const BEYOND_IN_GLIBC: [&str; 3] = [
    "-AVX,-AVX2,-BMI1,-BMI2,-FMA,-LZCNT,-MOVBE,-XSAVE,-AVX_Fast_Unaligned_Load,-AVX_Usable,-AVX2_Usable,-FMA_Usable,\
     -XSAVE_Usable",
    "-AVX512F,-AVX512BW,-AVX512CD,-AVX512DQ,-AVX512VL,-AVX512F_Usable,-AVX512DQ_Usable",
    "-AVX512ER,-AVX512PF,-FMA4,-RTM,-XSAVEC,-FMA4_Usable,-XSAVEC_Usable",
];

/// The same for NumPy, by its names before 2.4 and since. Disabling one does not disable those that build on it.
const BEYOND_IN_NUMPY: [&str; 3] = [
    "AVX F16C FMA3 AVX2 X86_V3",
    "AVX512F AVX512CD AVX512_SKX X86_V4",
    "AVX512_KNL AVX512_KNM AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR",
];

/// With their values for each level.
const VARIABLES: [(&str, [&str; 3]); 3] = [
    ("OPENBLAS_CORETYPE", ["Nehalem", "Haswell", "SkylakeX"]),
    ("MKL_ENABLE_INSTRUCTIONS", ["SSE4_2", "AVX2", "AVX512"]),
    ("ONEDNN_MAX_CPU_ISA", ["SSE41", "AVX2", "AVX512_CORE"]),
];

impl CpuLevel {
    const ALL: [Self; 3] = [Self::V2, Self::V3, Self::V4];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|&level| NAMES[level as usize] == name)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// The highest that it has.
    pub fn of_this_cpu() -> Option<Self> {
        let cpu = Cpu::current();
        Self::ALL.into_iter().rfind(|level| level.features().iter().all(|name| cpu.has(name)))
    }

    /// The variables that hold a program on this CPU. `tunables` is the value that `GLIBC_TUNABLES` has.
    pub fn variables(self, tunables: &str) -> Result<Vec<(&'static str, String)>> {
        let (cpu, features) = (Cpu::current(), self.features());
        if let Some(missing) = features.iter().find(|name| !cpu.has(name)) {
            return Err(Error::Refused(format!("this CPU is not {}: it lacks {missing}", NAMES[self as usize])));
        }
        let mask = |leaf, register| u64::from(bits_other_than(&features, leaf, register));
        let (first, seventh) = (mask(1, Register::Ecx) << 32, mask(7, Register::Ecx) << 32 | mask(7, Register::Ebx));
        let computed = [
            ("GLIBC_TUNABLES", self.add_to(tunables)),
            ("NPY_DISABLE_CPU_FEATURES", BEYOND_IN_NUMPY[self as usize..].join(" ")),
            ("OPENSSL_ia32cap", format!("~{first:#x}:~{seventh:#x}")),
        ];
        Ok(VARIABLES.iter().map(|(name, values)| (*name, values[self as usize].into())).chain(computed).collect())
    }

    /// The lowest level that this value of `GLIBC_TUNABLES` holds glibc to.
    pub(crate) fn held_by(tunables: &str) -> Option<Self> {
        let given: Vec<_> = hidden_by(tunables)?.split(',').collect();
        Self::ALL.into_iter().find(|level| level.hidden().split(',').all(|name| given.contains(&name)))
    }

    /// The CPU as a held process knows it.
    pub(crate) fn limit(self, mut cpu: Cpu) -> Cpu {
        let features = self.features();
        cpu.features.retain(|name| features.contains(&name.as_str()));
        cpu
    }

    fn features(self) -> Vec<&'static str> {
        FEATURES[..=self as usize].concat()
    }

    fn hidden(self) -> String {
        BEYOND_IN_GLIBC[self as usize..].join(",")
    }

    fn add_to(self, tunables: &str) -> String {
        let hidden = hidden_by(tunables).map_or_else(|| self.hidden(), |given| format!("{given},{}", self.hidden()));
        let others = tunables.split(':').filter(|entry| !entry.is_empty() && !entry.starts_with(TUNABLE));
        Vec::from_iter(others.chain([format!("{TUNABLE}{hidden}").as_str()])).join(":")
    }
}

/// The same for two CPUs if each can take over the other's processes.
pub fn cpu_kind() -> u64 {
    xxhash_rust::xxh3::xxh3_64(Cpu::current().features.join(" ").as_bytes())
}

/// The last entry counts.
fn hidden_by(tunables: &str) -> Option<&str> {
    tunables.rsplit(':').find_map(|entry| entry.strip_prefix(TUNABLE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_read_back_from_the_tunables_and_the_users_own_stay() {
        let own = "glibc.cpu.hwcaps=-ERMS:glibc.malloc.arena_max=1";
        assert_eq!(CpuLevel::held_by(own), None);
        for level in CpuLevel::ALL {
            let tunables = level.add_to(own);
            assert!(tunables.starts_with("glibc.malloc.arena_max=1:glibc.cpu.hwcaps=-ERMS,-"), "{tunables}");
            assert_eq!(CpuLevel::held_by(&tunables), Some(level));
            assert_eq!(CpuLevel::held_by(&format!("{tunables}:{own}")), None);
        }
    }

    #[test]
    fn only_a_held_process_fits_an_older_cpu() {
        let of = |level: CpuLevel| Cpu {
            features: level.features().into_iter().map(Into::into).collect(),
            ..Cpu::default()
        };
        let (older, mut newer) = (of(CpuLevel::V2), of(CpuLevel::V3));
        newer.xsave[2] = (576, 256);
        assert!(older.can_replace(&newer, false).is_err());
        older.can_replace(&CpuLevel::V2.limit(newer), false).unwrap();
    }
}
