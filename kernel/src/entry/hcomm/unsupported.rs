//! The primitives that we lack. They are exported so that C kernels link, and return an error.

use super::code::Code;

macro_rules! unsupported {
    ($($name:ident)*) => { exports! { $(fn $name() { Code::NotSupported })* } };
}

unsupported! {
    HcommAclrtNotifyRecordOnThread HcommAclrtNotifyWaitOnThread
    HcommChannelFence HcommChannelNotifyRecord HcommChannelNotifyWait HcommFenceOnThread
    HcommReadNbi HcommReadNbiOnThread HcommWriteNbi HcommWriteNbiOnThread HcommWriteWithNotifyNbi
    HcommWriteWithNotifyNbiOnThread
}
