//! Closed sets that have wire numbers: the vendor's, where it has them.

/// Declares a closed enum whose members have a wire number and a name.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$member_doc:meta])* $member:ident = $code:literal, $text:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum $name { $($(#[$member_doc])* $member = $code,)* }

        impl $name {
            /// Every member.
            pub const ALL: &[Self] = &[$(Self::$member),*];

            /// The member with this wire number.
            #[doc(hidden)]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$member),)* _ => None }
            }

            /// Its short name.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$member => $text,)* }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}
pub(crate) use numbered;

numbered! {
    /// The type of a buffer's elements, numbered as `HcclDataType`.
    DataType {
        /// Signed, 8 bits.
        I8 = 0, "i8";
        /// Signed, 16 bits.
        I16 = 1, "i16";
        /// Signed, 32 bits.
        I32 = 2, "i32";
        /// IEEE half precision.
        F16 = 3, "f16";
        /// IEEE single precision.
        F32 = 4, "f32";
        /// Signed, 64 bits.
        I64 = 5, "i64";
        /// Unsigned, 64 bits.
        U64 = 6, "u64";
        /// Unsigned, 8 bits.
        U8 = 7, "u8";
        /// Unsigned, 16 bits.
        U16 = 8, "u16";
        /// Unsigned, 32 bits.
        U32 = 9, "u32";
        /// IEEE double precision.
        F64 = 10, "f64";
        /// The upper half of an IEEE single.
        Bf16 = 11, "bf16";
    }
}

impl DataType {
    /// Bytes per element.
    pub const fn size(self) -> u64 {
        1 << self.size_log2()
    }

    /// The type with this wire number, for an operation that only copies its elements.
    #[doc(hidden)]
    pub const fn of_copied_code(code: u8) -> Option<Self> {
        match code {
            // The 8-bit floating-point types are copied as bytes.
            14..=17 => Some(Self::U8),
            _ => Self::from_code(code),
        }
    }

    /// `bytes`, rounded down to whole elements.
    #[doc(hidden)]
    pub const fn round_down(self, bytes: u64) -> u64 {
        bytes & !(self.size() - 1)
    }

    const fn size_log2(self) -> u32 {
        match self {
            Self::I8 | Self::U8 => 0,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 1,
            Self::I32 | Self::U32 | Self::F32 => 2,
            Self::I64 | Self::U64 | Self::F64 => 3,
        }
    }
}

numbered! {
    /// How two elements combine, numbered as `HcclReduceOp`.
    ReduceOp {
        /// Addition.
        Sum = 0, "sum";
        /// Multiplication.
        Prod = 1, "prod";
        /// The larger.
        Max = 2, "max";
        /// The smaller.
        Min = 3, "min";
    }
}

numbered! {
    /// An operation of all ranks, numbered as `HcclCMDType`.
    Collective {
        /// The root's buffer goes to every rank.
        Broadcast = 1, "Broadcast";
        /// Every rank gets the reduction.
        AllReduce = 2, "AllReduce";
        /// The root gets the reduction.
        Reduce = 3, "Reduce";
        /// Every rank gets every rank's block.
        AllGather = 6, "AllGather";
        /// Each rank gets the reduction of its block.
        ReduceScatter = 7, "ReduceScatter";
        /// Each rank has a block of any size for each other.
        AllToAllV = 8, "AlltoAllV";
        /// Each rank has an equal block for each other.
        AllToAll = 10, "AlltoAll";
        /// Each rank gets its block of the root's buffer.
        Scatter = 12, "Scatter";
        /// `AllGather` of blocks of any size.
        AllGatherV = 16, "AllGatherV";
        /// `ReduceScatter` of blocks of any size.
        ReduceScatterV = 17, "ReduceScatterV";
        /// No rank goes on before all have come.
        Barrier = 18, "Barrier";
    }
}

numbered! {
    /// What joins two devices, numbered as in an A2/A3 SDMA entry.
    LinkType {
        /// Both ends are one device.
        OnChip = 0, "on-chip";
        /// Huawei's coherent link inside a server.
        Hccs = 1, "hccs";
        /// PCI Express.
        Pcie = 2, "pcie";
        /// RDMA over Ethernet. On hardware it needs a NIC's queues, which we cannot drive.
        Roce = 3, "roce (simulation only)";
        /// Between the two dies of an A3 chip.
        Sio = 4, "sio";
        /// HCCS through a switch.
        SwitchedHccs = 5, "switched-hccs";
        /// The A5's Unified Bus, over which a kernel moves data by filling jetties.
        Ub = 7, "ub";
    }
}
