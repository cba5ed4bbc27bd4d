//! Builder methods for the options of operations.

/// One method for each field, named as the field. `some` wraps the value, and `each` collects several.
macro_rules! setters {
    ($options:ty { $($field:ident: $($kind:ident)? ($value:ty)),* $(,)? }) => {
        impl $options {
            $(
                #[doc = concat!("The same options with this [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
                #[must_use]
                pub fn $field(self, $field: $value) -> Self {
                    Self { $field: $crate::setters::setters!(@$($kind)? $field), ..self }
                }
            )*
        }
    };
    (@some $value:ident) => { Some($value.into()) };
    (@each $value:ident) => { $value.into_iter().map(Into::into).collect() };
    (@ $value:ident) => { $value };
}

pub(crate) use setters;
